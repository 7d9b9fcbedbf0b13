package tierlog_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/tierlog/tierlog"

const userProgram = `package main

import (
	"context"
	"fmt"

	"github.com/tierlog/tierlog"
	"github.com/tierlog/tierlog/remote/dir"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func main() {
	ctx := context.Background()
	node := must(tierlog.Open(ctx, tierlog.Options{DataDirs: []string{"disk"}, Bucket: must(dir.New("bucket"))}))
	must(node.Append(ctx, "t", tierlog.Record{Key: []byte("k"), Value: []byte("embedded")}))
	fmt.Printf("%s %v", must(node.Get(ctx, "t", []byte("k"))).Value, node.Close(ctx))
}
`

// userModule makes a module that requires this one, and returns a way to run Go in
// it. It starts from this module's requirements, so it needs no network.
func userModule(t *testing.T) func(t *testing.T, args ...string) string {
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	read := func(name string) string {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	root := t.TempDir()
	for name, text := range map[string]string{
		"go.mod": strings.Replace(read("go.mod"), module, "example.com/user", 1) +
			fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, here),
		"go.sum":  read("go.sum"),
		"main.go": userProgram,
	} {
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return func(t *testing.T, args ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", args...)
		cmd.Dir, cmd.Stderr = root, t.Output()
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("go %v: %v", args, err)
		}
		return string(out)
	}
}

func TestAnotherModuleRunsTheLibrary(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a program")
	}
	if got, want := userModule(t)(t, "run", "."), "embedded <nil>"; got != want {
		t.Errorf("the program printed %q, want %q", got, want)
	}
}

func TestAProgramLinksOnlyWhatItUses(t *testing.T) {
	const aws, minio = "github.com/aws/", "github.com/minio/"
	heavy := []string{
		aws, minio, "go.etcd.io/", "google.golang.org/grpc", "github.com/prometheus/", "github.com/spf13/cobra",
		module + "/internal/kafka", module + "/internal/httpapi", module + "/internal/cluster",
	}
	run := userModule(t)
	for driver, sdk := range map[string]string{"dir": "", "awss3": aws, "minios3": minio} {
		t.Run(driver, func(t *testing.T) {
			linked := strings.Fields(run(t, "list", "-deps", module, module+"/remote/"+driver))
			for _, prefix := range heavy {
				got := slices.ContainsFunc(linked, func(p string) bool { return strings.HasPrefix(p, prefix) })
				if want := prefix == sdk; got != want {
					t.Errorf("links %s: %v, want %v", prefix, got, want)
				}
			}
		})
	}
}
