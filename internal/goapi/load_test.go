package goapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/tierlog/tierlog"

// listed is what "go list" says of a package.
type listed struct {
	ImportPath, Name, Dir string
	GoFiles               []string
	ImportMap             map[string]string
}

func goList(t *testing.T, args ...string) []listed {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list", "-json=ImportPath,Name,Dir,GoFiles,ImportMap"}, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var packages []listed
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// loadPublic returns the packages that another module can import. It checks their
// declarations from source, so its cost does not depend on the build cache.
func loadPublic(t *testing.T) []*types.Package {
	var paths []string
	for _, p := range goList(t, "-find", "../../...") {
		if p.Name != "main" && !isInternal(p.ImportPath) {
			paths = append(paths, p.ImportPath)
		}
	}
	fset := token.NewFileSet()
	loaded := map[string]*types.Package{"unsafe": types.Unsafe}
	// Each package is listed after those that it imports.
	for _, p := range goList(t, append([]string{"-deps"}, paths...)...) {
		if loaded[p.ImportPath] != nil {
			continue
		}
		files := make([]*ast.File, len(p.GoFiles))
		var err error
		for i, name := range p.GoFiles {
			if files[i], err = parser.ParseFile(fset, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution); err != nil {
				t.Fatal(err)
			}
		}
		config := types.Config{IgnoreFuncBodies: true, Importer: importerFunc(func(path string) (*types.Package, error) {
			return loaded[cmp.Or(p.ImportMap[path], path)], nil
		})}
		if loaded[p.ImportPath], err = config.Check(p.ImportPath, fset, files, nil); err != nil {
			t.Fatal(err)
		}
	}
	public := make([]*types.Package, len(paths))
	for i, path := range paths {
		public[i] = loaded[path]
	}
	return public
}
