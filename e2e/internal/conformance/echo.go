package conformance

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
)

const (
	// echoPort is where each node answers. No port of the suite is one that the fake shifts.
	echoPort = 28080
	// answerTimeout is how long a silent connection takes to count as cut.
	answerTimeout = 15 * time.Second
)

// echoScript answers each TCP line and UDP datagram as the fake's VMs do: with the node's name, and what it got.
const echoScript = `export ANSWER='while read -r line; do echo "$NODE $line"; done'
socat "UDP4-RECVFROM:$PORT,bind=$BIND,fork" SYSTEM:'eval $ANSWER' &
exec socat "TCP4-LISTEN:$PORT,bind=$BIND,fork,reuseaddr,backlog=128" SYSTEM:'eval $ANSWER'`

func echoLabels() map[string]string { return map[string]string{"app": "echo"} }

// startEcho creates the namespace, and a pod on each node. The pods are on the nodes' own
// network, so that they also answer for forwarding rules that belong to no Service.
func (s *Suite) startEcho(ctx context.Context) error {
	namespace := applyv1.Namespace(s.opts.Prefix).
		WithLabels(map[string]string{"pod-security.kubernetes.io/enforce": "privileged"})
	// An apply, unlike a create, has the name in its path, where the guard looks.
	_, err := s.client.CoreV1().Namespaces().Apply(ctx, namespace, metav1.ApplyOptions{FieldManager: "conformance"})
	if err != nil {
		return fmt.Errorf("create the namespace: %w", err)
	}
	nodeName := &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}
	pod := v1.PodSpec{
		HostNetwork:                   true,
		AutomountServiceAccountToken:  new(false),
		TerminationGracePeriodSeconds: new(int64(1)),
		Tolerations:                   []v1.Toleration{{Operator: v1.TolerationOpExists}},
		Containers: []v1.Container{{
			Name: "echo", Image: s.opts.Image, Command: []string{"sh", "-c", echoScript},
			Env: []v1.EnvVar{
				{Name: "NODE", ValueFrom: nodeName},
				{Name: "BIND", Value: "0.0.0.0"},
				{Name: "PORT", Value: strconv.Itoa(echoPort)},
			},
			SecurityContext: &v1.SecurityContext{
				RunAsUser: new(int64(65534)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
			},
		}},
	}
	_, err = s.client.AppsV1().DaemonSets(s.opts.Prefix).Create(ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: "echo"},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: echoLabels()},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: echoLabels()}, Spec: pod},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("create the pods: %w", err)
	}
	return nil
}

// A connection leads to a node's pod.
type connection struct {
	net.Conn
	replies *bufio.Reader
	// answerer is the node that answered first.
	answerer string
}

// connect returns a connection that has been answered. Close it when done.
func connect(ctx context.Context, protocol v1.Protocol, to netip.AddrPort) (*connection, error) {
	dialer := net.Dialer{Timeout: answerTimeout}
	conn, err := dialer.DialContext(ctx, strings.ToLower(string(protocol)), to.String())
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn, replies: bufio.NewReader(conn)}
	c.answerer, err = c.ask(ctx)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return c, nil
}

// ask returns the name of the node that answers.
func (c *connection) ask(ctx context.Context) (string, error) {
	const question = "hello\n"
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	if err := c.SetDeadline(time.Now().Add(answerTimeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(c, question); err != nil {
		return "", err
	}
	reply, err := c.replies.ReadString('\n')
	answerer, echo, _ := strings.Cut(reply, " ")
	if err == nil && echo != question {
		return "", fmt.Errorf("sent %q and got %q", question, reply)
	}
	return answerer, err
}
