//go:build !linux

package kafka

import "syscall"

func receive(fd uintptr, b []byte) (int, error)  { return syscall.Read(int(fd), b) }
func transmit(fd uintptr, b []byte) (int, error) { return syscall.Write(int(fd), b) }
