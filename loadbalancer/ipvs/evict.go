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

// evict calls remove so that the clients of what it removes are reset or
// rescheduled, rather than left sending into nothing until their entries time
// out. Evictions that overlap share one raising of the setting.
func (d *Director) evict(remove func() error) error {
	d.evicting.Lock()
	old, err := d.kernel.sysctl(expireOrphans)
	raise := err == nil && old == "0"
	if raise {
		// Recorded first, so that the next process lowers it if this one is killed.
		if err = d.ledger.update(func(o *owned) { o.Evicting = true }); err == nil {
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

// endEviction lowers expireOrphans if it is we who raised it.
func (d *Director) endEviction() error {
	d.evicting.Lock()
	defer d.evicting.Unlock()
	if !d.ledger.current().Evicting {
		return nil
	}
	if err := d.kernel.setSysctl(expireOrphans, "0"); err != nil {
		return err
	}
	return d.ledger.update(func(o *owned) { o.Evicting = false })
}
