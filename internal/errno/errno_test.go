package errno

import (
	"io/fs"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheSystemsOwnErrorsMatch(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	addr := listener.Addr().String()
	if _, err := net.Listen("tcp", addr); !IsAddressInUse(err) || IsRefused(err) {
		t.Errorf("listening twice: %v", err)
	}
	listener.Close()
	if _, err := net.Dial("tcp", addr); !IsRefused(err) || IsAddressInUse(err) {
		t.Errorf("dialling a closed port: %v", err)
	}
}

func TestPortableCodeNamesNoSocketErrorOfUnix(t *testing.T) {
	socketError := regexp.MustCompile(`syscall\.E(CONN|ADDR|NET|HOST|NOTCONN|TIMEDOUT)\w*`)
	notWindows := regexp.MustCompile(`_(test|unix|linux|darwin|other)\.go$`)
	module := os.DirFS("../..")
	err := fs.WalkDir(module, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || notWindows.MatchString(path) {
			return err
		}
		source, err := fs.ReadFile(module, path)
		if name := socketError.Find(source); name != nil {
			t.Errorf("%s has %s, which never matches on Windows; use package errno", path, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
