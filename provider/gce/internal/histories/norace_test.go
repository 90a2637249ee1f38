//go:build !race

package histories

import informers "k8s.io/client-go/informers/core/v1"

func nodesForStock(nodes informers.NodeInformer) informers.NodeInformer { return nodes }
