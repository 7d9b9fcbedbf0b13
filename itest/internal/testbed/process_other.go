//go:build !linux

package testbed

import "syscall"

// dieWithParent asks for nothing: only Linux can tie a process to its parent.
func dieWithParent() *syscall.SysProcAttr { return nil }
