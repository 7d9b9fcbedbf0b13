package goapi

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var add = flag.Bool("add", false, "add new names to api.txt")

func TestListing(t *testing.T) {
	if testing.Short() {
		t.Skip("reads the source of every dependency")
	}
	if err := check("api.txt", describe(loadPublic(t)...), *add); err != nil {
		t.Fatal(err)
	}
}

// check compares the listing in a file with the lines that are true now. With
// add it writes those, unless that would drop a line.
func check(file string, now []string, add bool) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	broken, unlisted := without(promised, now), without(now, promised)
	switch {
	case broken != "":
		return fmt.Errorf("incompatible change to the Go API; no longer true:%s", broken)
	case add:
		return os.WriteFile(file, []byte(strings.Join(now, "\n")+"\n"), 0o644)
	case unlisted != "":
		return fmt.Errorf("not listed; unexport these, or run \"make api\" to keep them for good:%s", unlisted)
	}
	return nil
}

// without returns the lines that others lacks, each after a line break.
func without(lines, others []string) string {
	var missing strings.Builder
	for _, line := range lines {
		if !slices.Contains(others, line) {
			missing.WriteString("\n\t" + line)
		}
	}
	return missing.String()
}

const sample = `package p
const Limit = 10
var Err error
func Open(name string, each func(n int)) (*File, error)
func Max[T any](a, b T) T { return a }
type File struct { Name string; base; size int }
type base struct { Mode int }
func (base) Sync() {}
func (f File) Size() int
func (f *File) Close() error
type Alias = hidden
type hidden struct { Shown int }
type Kind uint8
type Point struct { x int }
type Store interface { Get() }
type Option interface { Apply(); sealed() }
`

func describeSource(t *testing.T, source string) []string {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "p.go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := (&types.Config{IgnoreFuncBodies: true}).Check("p", fset, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return describe(pkg)
}

func TestChangesAreJudged(t *testing.T) {
	const same, added, broken = "", "not listed", "incompatible"
	listing := strings.Join(describeSource(t, sample), "\r\n")
	for _, c := range []struct{ name, old, new, want string }{
		{"a parameter is renamed", "name string, each func(n int)", "path string, visit func(size int)", same},
		{"an unexported field goes", "; size int", "", same},
		{"a struct used by pointer gains a slice", "size int", "size []int", same},
		{"an unexported name comes", "var Err", "var x int\nvar Err", same},

		{"a function comes", "var Err", "func New()\nvar Err", added},
		{"a field comes", "size int", "size, Owner int", added},
		{"a method comes", "var Err", "func (*File) Stat()\nvar Err", added},
		{"a sealed interface grows", "Apply();", "Apply(); Name();", added},

		{"a variable goes", "var Err error", "", broken},
		{"a constant changes", "= 10", "= 11", broken},
		{"a parameter changes", "name string", "name []byte", broken},
		{"a function becomes variadic", "func(n int))", "func(n int), more ...int)", broken},
		{"a constraint narrows", "T any", "T comparable", broken},
		{"a field changes", "Name string", "Name []byte", broken},
		{"a promoted field goes", "Mode int", "", broken},
		{"a promoted method goes", "func (base) Sync() {}", "", broken},
		{"a field behind an alias goes", "Shown int", "", broken},
		{"a method goes", "Close()", "close()", broken},
		{"a method needs a pointer", "(f File)", "(f *File)", broken},
		{"a struct stops being comparable", "x int", "x []int", broken},
		{"an underlying type changes", "uint8", "string", broken},
		{"an interface grows", "Get()", "Get(); Put()", broken},
		{"an interface is sealed", "Get()", "Get(); sealed()", broken},
	} {
		t.Run(c.name, func(t *testing.T) {
			if !strings.Contains(sample, c.old) {
				t.Fatalf("the sample lacks %q", c.old)
			}
			now := describeSource(t, strings.Replace(sample, c.old, c.new, 1))
			file := filepath.Join(t.TempDir(), "api.txt")
			if err := os.WriteFile(file, []byte(listing), 0o600); err != nil {
				t.Fatal(err)
			}
			expect := func(add bool, want string) {
				t.Helper()
				if err := check(file, now, add); (err == nil) != (want == same) || err != nil && !strings.HasPrefix(err.Error(), want) {
					t.Errorf("with add=%v got %v, want %q", add, err, want)
				}
			}
			expect(false, c.want)
			// Adding settles an addition, and hides no break.
			after := same
			if c.want == broken {
				after = broken
			}
			expect(true, after)
			expect(false, after)
		})
	}
}
