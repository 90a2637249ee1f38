package allocator

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// namespacesTimeout bounds the wait for a list that the role of an earlier release forbids.
const namespacesTimeout = 5 * time.Second

// NamespaceLabels returns a namespace's labels, and whether they are known.
type NamespaceLabels func(name string) (labels.Set, bool)

// WatchNamespaces watches the namespaces from its result's first call until ctx ends, so
// that a file without namespaceSelectors needs no permission for them. That call waits for the list.
func WatchNamespaces(ctx context.Context, client kubernetes.Interface, changed func()) NamespaceLabels {
	factory := informers.NewSharedInformerFactory(client, 0)
	namespaces := factory.Core().V1().Namespaces()
	start := sync.OnceFunc(func() {
		// It fails only for an informer that has stopped.
		_, _ = namespaces.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() },
		})
		factory.Start(ctx.Done())
		bounded, cancel := context.WithTimeout(ctx, namespacesTimeout)
		defer cancel()
		factory.WaitForCacheSync(bounded.Done())
	})
	return func(name string) (labels.Set, bool) {
		start()
		namespace, err := namespaces.Lister().Get(name)
		if err != nil {
			return nil, false
		}
		return namespace.Labels, true
	}
}
