package main

import (
	"slices"
	"testing"
)

func TestOnlyPagesThatTheFileCanRestoreAreShed(t *testing.T) {
	entry := func(head, anonymous, swap string) string {
		return head + "\nRss: 64 kB\nAnonymous: " + anonymous + " kB\nSwap: " + swap + " kB\nVmFlags: rd\n"
	}
	smaps := entry("1000-2000 r-xp 00000000 fe:00 7    /my bin/tierlog", "0", "0") +
		entry("2000-3000 r--p 00001000 fe:00 7    /my bin/tierlog", "0", "0") +
		entry("3000-4000 r--p 00002000 fe:00 7    /my bin/tierlog", "4", "0") +
		entry("4000-5000 r--p 00003000 fe:00 7    /my bin/tierlog", "0", "4") +
		entry("5000-6000 rw-p 00004000 fe:00 7    /my bin/tierlog", "0", "0") +
		entry("6000-7000 r-xp 00000000 fe:00 8    /lib/libc.so", "0", "0") +
		entry("7000-8000 ---p 00000000 00:00 0 ", "0", "0")
	want := []mapping{{0x1000, 0x2000}, {0x2000, 0x3000}}
	if got := cleanMappings(smaps, "/my bin/tierlog"); !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
	if got := cleanMappings(smaps, ""); got != nil {
		t.Errorf("got %x for a program without a name", got)
	}
}
