// Command pod is all that the pods of e2e/cluster run, so that they need no image from a registry.
//
//	pod              waits, as a pod's sandbox does
//	pod serve        answers on port 8080
//	pod ask ADDRESS  prints who answers there
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/holdfast-lb/holdfast/e2e/internal/traffic"
)

// linger is how long a server goes on after SIGTERM, until its endpoint has been taken out.
const linger = 10 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 0:
		<-ctx.Done()
	case len(args) == 1 && args[0] == "serve":
		err = serve(ctx)
	case len(args) == 2 && args[0] == "ask":
		err = ask(ctx, args[1])
	default:
		err = errors.New("usage: pod [serve | ask ADDRESS]")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(ctx context.Context) error {
	name, nameErr := os.Hostname()
	listener, tcpErr := new(net.ListenConfig).Listen(ctx, "tcp", ":8080")
	packets, udpErr := new(net.ListenConfig).ListenPacket(ctx, "udp", ":8080")
	if err := errors.Join(nameErr, tcpErr, udpErr); err != nil {
		return err
	}
	defer traffic.Serve(context.WithoutCancel(ctx), name, listener, packets).Close()
	<-ctx.Done()
	time.Sleep(linger)
	return nil
}

func ask(ctx context.Context, address string) error {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	answer, err := traffic.Ask(ctx, &net.Dialer{}, "tcp", to, linger)
	fmt.Println(answer.Server)
	return err
}
