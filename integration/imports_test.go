package integration

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "example.com/kith"

// layers is the architecture, from the bottom. A package belongs to the longest
// folder that holds it, and imports only from its own layer and those before.
var layers = [][]string{
	{"api", "internal"},
	{"consensus"},
	{"overlay/overlaypb", "overlay/internal"},
	{"overlay/link"},
	{"overlay/rpc"},
	{"overlay/nat"},
	{"overlay/admission"},
	{"overlay"},
	{"overlay/fleet", "overlay/guest"},
	{"monitor"},
	{"discovery"},
	{"replication/objects", "replication/types", "replication/internal/peers"},
	{"replication/replica"},
	{"replication/routing"},
	{"replication/groups"},
	{"replication/backup", "replication/compute", "replication/fragments"},
	{"replication"},
	{"replication/causal", "replication/locks", "replication/ordered", "replication/topics", "replication/internal/peertest"},
	{"plugins"},
	{"tasks"},
	{"server"},
	{"."},
	{"sim"},
	{"cmd", "integration"},
}

// forbidden holds what a folder must not depend on, even indirectly.
var forbidden = []struct {
	folder, why string
	imports     []string
}{
	{"api/client", "programs that only call a peer stay small", []string{"github.com/libp2p", "github.com/dgraph-io"}},
	{"consensus", "it is pure logic, with no I/O", []string{"github.com/libp2p", "github.com/dgraph-io", "net/http", "os/exec"}},
}

type goPackage struct {
	ImportPath    string
	Imports, Deps []string
}

func under(path, folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") }

// layerOf returns -1 for a package that is in no layer.
func layerOf(path string) int {
	layer, longest := -1, 0
	for i, folders := range layers {
		for _, folder := range folders {
			holds := under(path, module+"/"+folder) || (folder == "." && path == module)
			if holds && len(folder) > longest {
				layer, longest = i, len(folder)
			}
		}
	}
	return layer
}

func listPackages(t *testing.T) (packages []goPackage) {
	if err := dependOnSources(); err != nil {
		t.Fatal(err)
	}
	list := exec.Command("go", "list", "-json=ImportPath,Imports,Deps", module+"/...")
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var pkg goPackage
		if err := decoder.Decode(&pkg); err != nil {
			t.Fatal(err)
		}
		packages = append(packages, pkg)
	}
	return packages
}

func TestImportGraph(t *testing.T) {
	t.Parallel()
	packages := listPackages(t)
	for _, pkg := range packages {
		layer := layerOf(pkg.ImportPath)
		if layer < 0 {
			t.Errorf("%s is in no layer; add it here and to docs/internals/architecture.md", pkg.ImportPath)
			continue
		}
		for _, imported := range pkg.Imports {
			if layerOf(imported) > layer {
				t.Errorf("%s imports %s, which is above it; declare an interface, and connect the two in package kith", pkg.ImportPath, imported)
			}
		}
	}
	for _, rule := range forbidden {
		checked := 0
		for _, pkg := range packages {
			if !under(pkg.ImportPath, module+"/"+rule.folder) {
				continue
			}
			checked++
			for _, banned := range rule.imports {
				if i := slices.IndexFunc(pkg.Deps, func(dep string) bool { return under(dep, banned) }); i >= 0 {
					t.Errorf("%s depends on %s, but %s", pkg.ImportPath, pkg.Deps[i], rule.why)
				}
			}
		}
		if checked == 0 {
			t.Errorf("there is no package in %s", rule.folder)
		}
	}
}
