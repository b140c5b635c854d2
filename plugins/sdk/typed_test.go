package sdk

import "testing"

func TestArgumentsThatAreNotUTF8AreRefused(t *testing.T) {
	var args struct{ To string }
	if err := decodeArgs([]byte("{\"to\": \"zo\xeb\"}"), &args); err == nil {
		t.Errorf("they were read as %+v", args)
	}
}
