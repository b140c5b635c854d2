package durable

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// interceptors maps directories to their functions.
var interceptors sync.Map

// Intercept calls instead in place of every sync in or under root, until stop
// is called. It is for package durabletest.
func Intercept(root string, instead func(path string) error) (stop func()) {
	root = filepath.Clean(root) + string(filepath.Separator)
	interceptors.Store(root, instead)
	return func() { interceptors.Delete(root) }
}

func intercepted(file *os.File, sync func(*os.File) error) error {
	for root, instead := range interceptors.Range {
		if strings.HasPrefix(file.Name()+string(filepath.Separator), root.(string)) {
			return instead.(func(string) error)(file.Name())
		}
	}
	return sync(file)
}
