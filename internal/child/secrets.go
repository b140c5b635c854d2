package child

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// withheld has the names of the variables that Withhold found. Like the
// environment, it belongs to the process.
var withheld sync.Map

// Withhold keeps from all later runs each variable that holds one of the secrets,
// whatever its name. The secrets themselves are not kept.
func Withhold(secrets ...string) {
	const distinctive = 12 // a shorter one may be part of a path by chance
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		value = strings.TrimSpace(value)
		for _, secret := range secrets {
			if secret != "" && value == secret || len(secret) >= distinctive && strings.Contains(value, secret) {
				withheld.Store(name, true)
			}
		}
	}
}

// SlurmToken is the variable from which the commands of Slurm take their credential.
const SlurmToken = "SLURM_JWT"

// publicEnviron returns this process's environment without its secrets, and without
// PEER_API, which would keep a command's `peer` from using the socket.
func publicEnviron(without *regexp.Regexp) []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, found := withheld.Load(name)
		return found || name == "PEER_API" || namesSecret(strings.ToUpper(name)) || without != nil && without.MatchString(name)
	})
}

// namesSecret goes by words, so that it covers a misspelt setting too.
func namesSecret(name string) bool {
	has := func(word string) bool { return strings.Contains(name, word) }
	return name == SlurmToken || strings.HasPrefix(name, "PEER_") && (has("TOKEN") || has("PASSW"))
}
