package kafka

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket's descriptor never blocks, so these calls do not tell the scheduler
// that they might. If they did, each reply that wakes a client on this core
// would have the runtime hand the processor to another thread. They use the
// socket's own system calls, which skip the checks that read and write make for files.

func receive(fd uintptr, b []byte) (int, error) { return transfer(unix.SYS_RECVFROM, fd, b, 0) }

func transmit(fd uintptr, b []byte) (int, error) {
	return transfer(unix.SYS_SENDTO, fd, b, unix.MSG_NOSIGNAL)
}

func transfer(call, fd uintptr, b []byte, flags uintptr) (int, error) {
	n, _, errno := syscall.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
