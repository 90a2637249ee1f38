package main

import (
	"fmt"
	"sync"
	"time"
)

const (
	progressTick = 250 * time.Millisecond
	eraseLine    = "\r\x1b[K"
)

// progress keeps one line up to date during long reads, on a terminal only.
type progress struct {
	printer *printer

	mu       sync.Mutex
	enabled  bool
	activity string
	began    time.Time
	calls    int
	timer    *time.Timer
}

func newProgress(p *printer) *progress { return &progress{printer: p, enabled: p.terminal} }

func (p *progress) disable() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enabled = false
}

func (p *progress) begin(activity string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.activity = activity
	if p.enabled && p.timer == nil {
		p.began, p.timer = time.Now(), time.AfterFunc(progressTick, p.draw)
	}
}

func (p *progress) count() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls++
}

// takeCalls returns the number of cloud calls so far, and starts the count anew.
func (p *progress) takeCalls() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	calls := p.calls
	p.calls = 0
	return calls
}

func (p *progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		fmt.Fprintf(p.printer.writer, "%s%s: %s, %s",
			eraseLine, p.activity, time.Since(p.began).Round(time.Second), count(p.calls, "cloud call"))
		p.timer.Reset(progressTick)
	}
}

// around clears the progress line while its argument prints.
func (p *progress) around(show func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		fmt.Fprint(p.printer.writer, eraseLine)
	}
	show()
}

func (p *progress) stop() {
	p.around(func() {
		if p.timer != nil {
			p.timer.Stop()
			p.timer = nil
		}
	})
}
