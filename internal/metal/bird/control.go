package bird

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"time"
)

const commandTimeout = 5 * time.Second

// replyLine is a line that starts an entry of a reply: a code, and a dash if more follow.
var replyLine = regexp.MustCompile(`^(\d)\d{3}([ -])(.*)$`)

// command sends one line to BIRD's socket, and returns the lines of the reply without their codes.
func command(ctx context.Context, socket, line string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("BIRD is not running: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	replies := bufio.NewScanner(conn)
	// The first reply is a greeting.
	lines, err := readReply(replies)
	if err == nil {
		_, err = fmt.Fprintln(conn, line)
	}
	if err == nil {
		lines, err = readReply(replies)
	}
	if err != nil {
		return nil, fmt.Errorf("ask BIRD to %s: %w", line, cmp.Or(ctx.Err(), err))
	}
	return lines, nil
}

func readReply(replies *bufio.Scanner) (lines []string, _ error) {
	for replies.Scan() {
		match := replyLine.FindStringSubmatch(replies.Text())
		switch {
		case match == nil:
			lines = append(lines, replies.Text())
		case match[1] >= "8":
			return nil, errors.New(match[3])
		case match[2] == " ":
			return append(lines, match[3]), nil
		default:
			lines = append(lines, match[3])
		}
	}
	return nil, cmp.Or(replies.Err(), io.ErrUnexpectedEOF)
}

// readSessions returns the BGP protocols' states by the protocol's name.
func readSessions(ctx context.Context, socket string) (map[string]Session, error) {
	lines, err := command(ctx, socket, "show protocols")
	sessions := map[string]Session{}
	for _, line := range lines {
		// The columns are the name, the kind, the table, BIRD's own state, its time, BGP's state and the last error.
		if words := strings.Fields(line); len(words) > 5 && words[1] == "BGP" {
			sessions[words[0]] = Session{State: State(words[5]), Detail: strings.Join(words[6:], " ")}
		}
	}
	return sessions, err
}

// readBFD returns the neighbours whose BFD session is up.
func readBFD(ctx context.Context, socket string) (up []netip.Addr, _ error) {
	lines, err := command(ctx, socket, "show bfd sessions")
	for _, line := range lines {
		// The columns start with the address, the interface and the state.
		if words := strings.Fields(line); len(words) > 2 && words[2] == "Up" {
			if addr, err := netip.ParseAddr(words[0]); err == nil {
				up = append(up, addr)
			}
		}
	}
	return up, err
}
