package podcidr

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	kubefake "k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"
)

// outcome is what becomes of a patch.
type outcome int

const (
	applied outcome = iota
	replyLost
	// delayed fails for the caller, and takes effect at landPatches.
	delayed
)

// cluster is an API server, and a cache of it that can lag. It fails the test when a pod CIDR is given out twice.
type cluster struct {
	t           *testing.T
	api, cached *kubefake.Clientset
	stop        context.CancelFunc

	mu       sync.Mutex
	nodes    map[string]*v1.Node
	serial   int
	lagging  bool
	backlog  []func()
	inFlight []func()
	outcome  func() outcome
	listErr  error
}

func inCluster(t *testing.T, test func(*cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{
			t: t, api: kubefake.NewSimpleClientset(), cached: kubefake.NewSimpleClientset(),
			nodes: map[string]*v1.Node{}, stop: func() {}, outcome: func() outcome { return applied },
		}
		c.api.PrependReactor("list", "nodes", c.list)
		c.api.PrependReactor("patch", "nodes", c.patch)
		test(c)
	})
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Error(err)
	}
}

func (c *cluster) locked(change func()) {
	defer synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// start replaces the allocator with one that remembers nothing.
func (c *cluster) start(clusterCIDR string, families Families) {
	c.stop()
	synctest.Wait()
	pools, err := families.Pools(clusterCIDR)
	c.must(err)
	var ctx context.Context
	ctx, c.stop = context.WithCancel(klog.NewContext(c.t.Context(), logr.Discard()))
	factory := informers.NewSharedInformerFactory(c.cached, 0)
	go NewRangeAllocator(c.api, factory.Core().V1().Nodes().TypedInformer(), pools, families.Services).Run(ctx)
	// The fake has no resource versions, and loses a change that falls between a list and its watch.
	c.mu.Lock()
	lagging := c.lagging
	c.lagging = true
	c.mu.Unlock()
	factory.Start(ctx.Done())
	synctest.Wait()
	if !lagging {
		c.catchUp()
	}
}

func (c *cluster) list(kubetesting.Action) (bool, runtime.Object, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := &v1.NodeList{}
	for _, node := range c.nodes {
		list.Items = append(list.Items, *node)
	}
	return true, list, c.listErr
}

func (c *cluster) patch(action kubetesting.Action) (bool, runtime.Object, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	request, _ := action.(kubetesting.PatchAction)
	var patch v1.Node
	c.must(json.Unmarshal(request.GetPatch(), &patch))
	apply := func() error {
		node := c.nodes[request.GetName()]
		switch {
		case node == nil:
			return apierrors.NewNotFound(v1.Resource("nodes"), request.GetName())
		case patch.UID != "" && patch.UID != node.UID:
			return errors.New("metadata.uid is immutable")
		case slices.Equal(node.Spec.PodCIDRs, patch.Spec.PodCIDRs):
			return nil
		case len(node.Spec.PodCIDRs) > 0:
			return errors.New("spec.podCIDRs is immutable")
		}
		c.checkFree(patch.Spec.PodCIDRs)
		node = node.DeepCopy()
		node.Spec = patch.Spec
		c.nodes[node.Name] = node
		c.tellCache(func() error {
			_, err := c.cached.CoreV1().Nodes().Update(c.t.Context(), node, metav1.UpdateOptions{})
			return err
		})
		return nil
	}
	switch c.outcome() {
	case applied:
		return true, nil, apply()
	case replyLost:
		_ = apply()
	case delayed:
		c.inFlight = append(c.inFlight, func() { _ = apply() })
	}
	return true, nil, errors.New("timeout")
}

func (c *cluster) checkFree(cidrs []string) {
	for _, node := range c.nodes {
		for _, held := range node.Spec.PodCIDRs {
			// Odd spellings are left to the test that has them.
			prefix, _ := netip.ParsePrefix(held)
			if slices.ContainsFunc(cidrs,
				func(cidr string) bool { return netip.MustParsePrefix(cidr).Overlaps(prefix) }) {
				c.t.Errorf("%v were given out, but %s has %s", cidrs, node.Name, held)
			}
		}
	}
}

func (c *cluster) tellCache(change func() error) {
	if c.lagging {
		c.backlog = append(c.backlog, func() { c.must(change()) })
	} else {
		c.must(change())
	}
}

func (c *cluster) lag() { c.locked(func() { c.lagging = true }) }

func (c *cluster) catchUp() {
	for more := true; more; {
		// One at a time, since the fake's watch has a small buffer.
		c.locked(func() {
			more, c.lagging = len(c.backlog) > 0, len(c.backlog) > 0
			if more {
				c.backlog[0]()
				c.backlog = c.backlog[1:]
			}
		})
	}
}

func (c *cluster) answer(o outcome) { c.locked(func() { c.outcome = func() outcome { return o } }) }

func (c *cluster) landPatches() {
	c.locked(func() {
		for _, land := range c.inFlight {
			land()
		}
		c.inFlight = nil
	})
}

func (c *cluster) add(name string, cidrs ...string) {
	c.addNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{PodCIDRs: cidrs}})
}

func (c *cluster) addNode(node *v1.Node) {
	c.locked(func() {
		c.serial++
		node.UID = types.UID(fmt.Sprint(c.serial))
		c.nodes[node.Name] = node
		c.tellCache(func() error { return c.cached.Tracker().Add(node) })
	})
}

func (c *cluster) remove(name string) {
	c.locked(func() {
		delete(c.nodes, name)
		c.tellCache(
			func() error { return c.cached.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}) })
	})
}

func (c *cluster) node(name string) (node *v1.Node) {
	c.locked(func() { node = c.nodes[name] })
	return node
}

func (c *cluster) want(name string, cidrs ...string) {
	c.t.Helper()
	if diff := cmp.Diff(cidrs, c.node(name).Spec.PodCIDRs); diff != "" {
		c.t.Errorf("the pod CIDRs of %s (-want +got):\n%s", name, diff)
	}
}

func (c *cluster) wantWarning(reason, text string) {
	c.t.Helper()
	events, err := c.api.CoreV1().Events("").List(c.t.Context(), metav1.ListOptions{})
	c.must(err)
	if !slices.ContainsFunc(events.Items, func(e v1.Event) bool {
		return e.Type == v1.EventTypeWarning && e.Reason == reason && strings.Contains(e.Message, text)
	}) {
		c.t.Errorf("no %s Warning says %q: %v", reason, text, events.Items)
	}
}

func TestTheFirstFreeRangeIsGiven(t *testing.T) {
	for name, tc := range map[string]struct {
		cluster, services string
		sizes             Families
		existing, want    []string
	}{
		"IPv4":             {cluster: "10.64.0.0/14", want: []string{"10.64.0.0/24"}},
		"IPv6":             {cluster: "fd00::/48", want: []string{"fd00::/64"}},
		"host bits":        {cluster: " 10.65.1.1/14", want: []string{"10.64.0.0/24"}},
		"one size for all": {cluster: "fd00::/48", sizes: Families{MaskSize: 80}, want: []string{"fd00::/80"}},
		"dual stack, IPv6 first": {
			cluster: "fd00::/48, 10.64.0.0/14", sizes: Families{MaskSizeIPv4: 26, MaskSizeIPv6: 72},
			existing: []string{"10.64.0.0/26"}, want: []string{"fd00::/72", "10.64.0.64/26"},
		},
		"2^112 ranges, half of them taken": {
			cluster: "fd00::/8", sizes: Families{MaskSizeIPv6: 120},
			existing: []string{"fd00::/9"}, want: []string{"fd80::/120"},
		},
		"a gap": {
			cluster: "10.64.0.0/14", existing: []string{"10.64.2.0/24", "10.64.0.0/24"}, want: []string{"10.64.1.0/24"},
		},
		"other sizes": {
			cluster: "10.64.0.0/14", existing: []string{"10.64.0.0/23", "10.64.2.192/26", "10.64.1.0/24"},
			want: []string{"10.64.3.0/24"},
		},
		"outside the range": {
			cluster: "10.64.0.0/14", existing: []string{"10.0.0.0/24", "10.68.0.0/24", "fd00::/64"},
			want: []string{"10.64.0.0/24"},
		},
		"odd spellings": {
			cluster: "10.64.0.0/14", existing: []string{"010.064.0.0/24", "10.64.1.7/24", "::ffff:10.64.2.0/120"},
			want: []string{"10.64.3.0/24"},
		},
		"Service ranges inside": {
			cluster: "10.64.0.0/14,fd00::/48", services: "fd00::/112,10.64.0.0/20",
			want: []string{"10.64.16.0/24", "fd00:0:0:1::/64"},
		},
		"around the whole range":   {cluster: "10.64.0.0/14", existing: []string{"10.0.0.0/8"}},
		"the end of all addresses": {cluster: "255.255.255.0/24", existing: []string{"255.255.255.255/32"}},
		"half of a dual stack":     {cluster: "10.64.0.0/14,fd00::/64", existing: []string{"fd00::/64"}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				c.must(tc.sizes.Services.Set(tc.services))
				for _, cidr := range tc.existing {
					c.add(cidr, cidr)
				}
				c.add("new")
				c.start(tc.cluster, tc.sizes)
				c.want("new", tc.want...)
				for _, cidr := range tc.existing {
					c.want(cidr, cidr)
				}
				if tc.want == nil {
					c.wantWarning(reasonNotAvailable, "is taken")
				} else if got := c.node("new").Spec.PodCIDR; got != tc.want[0] {
					t.Errorf("podCIDR is %q, want the first of podCIDRs", got)
				}
			})
		})
	}
}

func TestADeletedNodesRangeIsReusedLast(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.start("10.64.0.0/23", Families{})
		c.add("a")
		c.remove("a")
		c.add("a")
		c.want("a", "10.64.1.0/24")
		c.add("b")
		c.want("b", "10.64.0.0/24")

		c.add("waiting")
		time.Sleep(time.Hour)
		c.want("waiting")
		c.wantWarning(reasonNotAvailable, "every /24 of --cluster-cidr 10.64.0.0/23 is taken")
		c.remove("a")
		c.want("waiting", "10.64.1.0/24")
	})
}

func TestASuccessorWithAnOldCacheGivesNothingTwice(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.add("new")
		c.add("given")
		c.lag()
		c.remove("given")
		c.add("given", "10.64.0.0/24")
		c.add("unseen", "10.64.1.0/24")
		c.locked(func() { c.listErr = errors.New("no answer") })
		c.start("10.64.0.0/14", Families{})
		c.want("new")
		c.wantWarning(reasonNotAvailable, "no answer")

		c.locked(func() { c.listErr = nil })
		time.Sleep(time.Minute)
		if got := c.node("new").Spec.PodCIDR; got != "10.64.2.0/24" && got != "10.64.3.0/24" {
			t.Errorf("the new Node has %q", got)
		}
	})
}

func TestAPatchOfUnknownOutcomeKeepsItsRange(t *testing.T) {
	for _, unknown := range []outcome{replyLost, delayed} {
		inCluster(t, func(c *cluster) {
			c.start("10.64.0.0/23", Families{})
			c.answer(unknown)
			c.add("a")
			c.add("b")
			c.add("c")
			c.lag()
			time.Sleep(time.Hour)
			c.wantWarning(reasonNotAssigned, "timeout")
			c.landPatches()
			c.want("a", "10.64.0.0/24")
			c.want("b", "10.64.1.0/24")
			c.want("c")
		})
	}
}

func TestALatePatchMissesALaterNodeOfTheSameName(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.start("10.64.0.0/24", Families{})
		c.answer(delayed)
		c.add("a")
		c.remove("a")
		c.answer(applied)
		c.add("b")
		c.add("a")
		c.landPatches()
		c.want("a")
		c.want("b", "10.64.0.0/24")
	})
}

func TestAReservationYieldsToANodeThatBringsItsOwn(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.start("10.64.0.0/14,fd00::/48", Families{})
		c.answer(delayed)
		c.add("a")
		c.add("restored", "10.64.0.0/24")
		c.answer(applied)
		time.Sleep(time.Minute)
		c.want("a", "10.64.1.0/24", "fd00::/64")
	})
}

func TestARangeIsRecoveredFromANodeThatTheCacheNeverSaw(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.add("new")
		c.locked(func() {
			c.nodes["unseen"] = &v1.Node{
				ObjectMeta: metav1.ObjectMeta{UID: "unseen"}, Spec: v1.NodeSpec{PodCIDRs: []string{"10.64.0.0/24"}},
			}
		})
		c.start("10.64.0.0/24", Families{})
		c.want("new")
		c.locked(func() { delete(c.nodes, "unseen") })
		time.Sleep(relistInterval + lastRetry)
		c.want("new", "10.64.0.0/24")
	})
}

func TestARestartWithNothingToGiveCallsNothing(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.add("finished", "10.64.0.0/24")
		c.addNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: "unmanaged", Labels: map[string]string{"components.gke.io/gke-unmanaged-node": "true"},
		}})
		c.start("10.64.0.0/14", Families{})
		time.Sleep(time.Hour)
		if calls := c.api.Actions(); len(calls) > 0 {
			t.Errorf("called %v", calls)
		}
	})
}

// There are as many names as ranges, so a range that is lost shows as well as one that is given twice.
func TestRandomChurn(t *testing.T) {
	const names, seeds, moves, pool = 8, 20, 100, "10.64.0.0/21,fd00::/61"
	for seed := range uint64(seeds) {
		inCluster(t, func(c *cluster) {
			random := rand.New(rand.NewPCG(seed, 0))
			c.start(pool, Families{})
			for range moves {
				switch name, move := fmt.Sprint(random.IntN(names)), random.IntN(12); {
				case move < 6 && c.node(name) == nil:
					c.add(name)
				case move < 6:
					c.remove(name)
				case move == 6:
					c.lag()
				case move == 7:
					c.catchUp()
				case move == 8:
					c.answer(outcome(random.IntN(3)))
				case move == 9:
					// The lease sees to it that a successor begins after its predecessor's writes.
					c.stop()
					c.landPatches()
					c.start(pool, Families{})
				default:
					time.Sleep(10 * time.Second)
					c.landPatches()
				}
			}
			c.answer(applied)
			c.catchUp()
			time.Sleep(relistInterval + lastRetry)
			for name := range names {
				if node := c.node(fmt.Sprint(name)); node != nil && len(node.Spec.PodCIDRs) != 2 {
					t.Errorf("seed %d: Node %d has %v", seed, name, node.Spec.PodCIDRs)
				}
			}
		})
	}
}
