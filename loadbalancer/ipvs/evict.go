package ipvs

import (
	"errors"
	"time"
)

const (
	// expireOrphans makes the kernel end the connections of a deleted
	// destination. It stays off otherwise, so that connections survive a flush.
	expireOrphans = "ipv4/vs/expire_nodest_conn"
	// expiryTime is ample for the kernel's work queue to end them.
	expiryTime = 200 * time.Millisecond
)

// evict calls remove with expireOrphans on, so that the affected clients are reset or
// rescheduled instead of timing out. Concurrent evictions share one change of that sysctl.
func (d *Director) evict(remove func() error) error {
	d.evicting.Lock()
	old, err := d.kernel.sysctl(expireOrphans)
	raise := err == nil && old == "0"
	if raise {
		// Save the flag first, so that the next process turns the sysctl off if this one is killed.
		err = d.state.update(func(o *owned) { o.Evicting = true })
		if err == nil {
			err = d.kernel.setSysctl(expireOrphans, "1")
		}
	}
	if err == nil {
		err = remove()
	}
	d.evicting.Unlock()
	if !raise {
		return err
	}
	time.Sleep(expiryTime)
	return errors.Join(err, d.endEviction())
}

// endEviction turns expireOrphans off, if we turned it on.
func (d *Director) endEviction() error {
	d.evicting.Lock()
	defer d.evicting.Unlock()
	if !d.state.current().Evicting {
		return nil
	}
	if err := d.kernel.setSysctl(expireOrphans, "0"); err != nil {
		return err
	}
	return d.state.update(func(o *owned) { o.Evicting = false })
}
