package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// shedProgramPages unmaps the pages of the program that have been touched so
// far. Most were needed once, to initialise libraries that a given run never
// uses. They stay in the page cache, and come back from there on demand.
func shedProgramPages() {
	self, _ := os.Executable()
	smaps, _ := os.ReadFile("/proc/self/smaps")
	for _, m := range cleanMappings(string(smaps), self) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// cleanMappings returns the read-only mappings of a file that have no private
// pages. A relocation or a debugger's breakpoint makes one, and would be lost.
func cleanMappings(smaps, file string) (clean []mapping) {
	var m mapping
	var candidate bool
	for line := range strings.Lines(smaps) {
		fields := strings.Fields(line)
		switch name := fields[0]; {
		case !strings.HasSuffix(name, ":"):
			var access string
			_, err := fmt.Sscanf(line, "%x-%x %s", &m.start, &m.end, &access)
			candidate = err == nil && !strings.Contains(access, "w") && strings.HasSuffix(line, " "+file+"\n") && file != ""
		case name == "Anonymous:":
			candidate = candidate && fields[1] == "0"
		case name == "Swap:" && candidate && fields[1] == "0":
			clean = append(clean, m)
		}
	}
	return clean
}
