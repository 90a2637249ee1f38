package vrrp

import "golang.org/x/sys/unix"

// tryInotify does what keepalived does to follow the files in a folder.
func tryInotify(dir string) error {
	instance, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(instance)
	_, err = unix.InotifyAddWatch(instance, dir, unix.IN_CLOSE_WRITE)
	return err
}
