package child

import (
	"bytes"
	"context"
	"fmt"
)

// Output is Run for a command whose standard output is wanted whole, so spec
// needs a MaxOutput. An error ends with the last line of its standard error.
func Output(ctx context.Context, spec Spec) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	spec.Stdout, spec.Stderr = &stdout, &stderr
	err := Run(ctx, spec)
	if err == nil {
		return stdout.Bytes(), nil
	}
	if said := bytes.TrimSpace(stderr.Bytes()); len(said) > 0 {
		err = fmt.Errorf("%w, after saying %.300q", err, said[bytes.LastIndexByte(said, '\n')+1:])
	}
	return nil, err
}
