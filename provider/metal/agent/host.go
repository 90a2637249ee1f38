package agent

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

const capNetAdmin = 12

func checkCapabilities() error {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return fmt.Errorf("read the process's capabilities: %w", err)
	}
	for line := range strings.Lines(string(status)) {
		if mask, found := strings.CutPrefix(line, "CapEff:"); found {
			effective, err := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
			if err == nil && effective&(1<<capNetAdmin) != 0 {
				return nil
			}
		}
	}
	return errors.New("the agent lacks the capability CAP_NET_ADMIN")
}
