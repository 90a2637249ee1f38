package nlsock

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// bufferSize holds the largest datagram that the kernel sends in a dump.
	bufferSize = 64 << 10
	// batchSize keeps the answers to one write within the socket's default buffer.
	batchSize = 64
	// answerSeconds bounds the wait for the kernel.
	answerSeconds = 10
)

// Message is a netlink message. The Data of a received one is valid only until the next is read.
type Message struct {
	Type, Flags uint16
	Data        []byte

	sequence uint32
}

// Socket is not safe for concurrent use.
type Socket struct {
	fd       int
	buffer   []byte
	sequence uint32
}

// Open returns a socket of a netlink protocol, which listens to the given multicast groups.
func Open(protocol int, groups ...int) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	s := &Socket{fd: fd, buffer: make([]byte, bufferSize)}
	err = errors.Join(unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}),
		unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: answerSeconds}))
	for _, group := range groups {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("set up a netlink socket: %w", err), s.Close())
	}
	return s, nil
}

// Close closes the socket.
func (s *Socket) Close() error { return unix.Close(s.fd) }

// SetBacklog sets how many bytes of notifications the kernel keeps between two calls of Drain.
func (s *Socket) SetBacklog(bytes int) error {
	err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, bytes)
	if errors.Is(err, unix.EPERM) {
		// In a user namespace, net.core.rmem_max is the limit.
		err = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, bytes)
	}
	return os.NewSyscallError("setsockopt", err)
}

// SetFilter has the kernel drop the notifications that a classic BPF program refuses.
func (s *Socket) SetFilter(program []unix.SockFilter) error {
	return os.NewSyscallError("setsockopt", unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
		&unix.SockFprog{Len: uint16(len(program) & 0xffff), Filter: &program[0]}))
}

// Drain visits the notifications that have arrived, and does not wait for more.
// It reports whether the kernel had to drop some.
func (s *Socket) Drain(visit func(Message)) (overflowed bool, err error) {
	for {
		messages, err := s.receive(unix.MSG_DONTWAIT)
		switch {
		case errors.Is(err, unix.EAGAIN):
			return overflowed, nil
		case errors.Is(err, unix.ENOBUFS):
			overflowed = true
		case err != nil:
			return overflowed, err
		default:
			for message := range messages {
				visit(message)
			}
		}
	}
}

// Query sends a request, and visits each answer. With NLM_F_DUMP, that lists a table.
func (s *Socket) Query(request Message, visit func(Message)) error {
	if request.Flags&unix.NLM_F_DUMP == 0 {
		request.Flags |= unix.NLM_F_ACK
	}
	results, err := s.exchange([]Message{request}, visit)
	if err != nil {
		return err
	}
	return results[0]
}

// Do sends requests, and returns the kernel's verdict on each.
func (s *Socket) Do(requests []Message) ([]error, error) {
	results := make([]error, 0, len(requests))
	for start := 0; start < len(requests); start += batchSize {
		batch := requests[start:min(start+batchSize, len(requests))]
		for i := range batch {
			batch[i].Flags |= unix.NLM_F_ACK
		}
		verdicts, err := s.exchange(batch, func(Message) {})
		if err != nil {
			return nil, err
		}
		results = append(results, verdicts...)
	}
	return results, nil
}

func (s *Socket) exchange(requests []Message, visit func(Message)) ([]error, error) {
	first := s.sequence + 1
	var out []byte
	for _, request := range requests {
		s.sequence++
		out = binary.NativeEndian.AppendUint32(out, uint32((unix.NLMSG_HDRLEN+len(request.Data))&0xffffff))
		out = binary.NativeEndian.AppendUint16(out, request.Type)
		out = binary.NativeEndian.AppendUint16(out, request.Flags|unix.NLM_F_REQUEST)
		out = binary.NativeEndian.AppendUint32(out, s.sequence)
		out = append(append(out, 0, 0, 0, 0), request.Data...)
	}
	if err := unix.Sendto(s.fd, out, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, os.NewSyscallError("sendto", err)
	}
	results := make([]error, len(requests))
	for pending := len(requests); pending > 0; {
		messages, err := s.receive(0)
		if err != nil {
			return nil, err
		}
		for message := range messages {
			switch at := int(message.sequence - first); {
			case at < 0 || at >= len(requests):
				// It answers an earlier exchange, which failed halfway.
			case message.Type == unix.NLMSG_ERROR || message.Type == unix.NLMSG_DONE:
				results[at] = errnoOf(message)
				pending--
			default:
				visit(message)
			}
		}
	}
	return results, nil
}

func errnoOf(message Message) error {
	if len(message.Data) < 4 || binary.NativeEndian.Uint32(message.Data) == 0 {
		return nil
	}
	return unix.Errno(-binary.NativeEndian.Uint32(message.Data))
}

func (s *Socket) receive(flags int) (iter.Seq[Message], error) {
	size, _, err := unix.Recvfrom(s.fd, s.buffer, flags)
	for errors.Is(err, unix.EINTR) {
		size, _, err = unix.Recvfrom(s.fd, s.buffer, flags)
	}
	if err != nil {
		return nil, os.NewSyscallError("recvfrom", err)
	}
	return func(yield func(Message) bool) {
		for rest := s.buffer[:size]; len(rest) >= unix.NLMSG_HDRLEN; {
			length := int(binary.NativeEndian.Uint32(rest))
			if length < unix.NLMSG_HDRLEN || length > len(rest) || !yield(Message{
				Type: binary.NativeEndian.Uint16(rest[4:]), Flags: binary.NativeEndian.Uint16(rest[6:]),
				sequence: binary.NativeEndian.Uint32(rest[8:]), Data: rest[unix.NLMSG_HDRLEN:length],
			}) {
				return
			}
			rest = rest[min(aligned(length), len(rest)):]
		}
	}, nil
}
