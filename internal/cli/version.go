package cli

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is the release's, or else the one that Go derives from the module.
func (a *app) version() string {
	if info, ok := debug.ReadBuildInfo(); ok && a.Version == "" {
		return info.Main.Version
	}
	return a.Version
}

func (a *app) versionCommand() *cobra.Command {
	return a.printsJSON(&cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{a.version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return show(a, v, func(w io.Writer) { fmt.Fprintf(w, "tierlog %s (%s, %s)\n", v.Version, v.Go, v.Platform) })
		},
	})
}
