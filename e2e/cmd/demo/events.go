package main

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// showEvents prints Holdfast's Events from now until stop is called.
func (d *demo) showEvents(ctx context.Context) (stop func(), err error) {
	events := d.cluster.Client.CoreV1().Events(metav1.NamespaceAll)
	ours := metav1.ListOptions{FieldSelector: "source=holdfast"}
	past, err := events.List(ctx, ours)
	if err != nil {
		return nil, fmt.Errorf("list Events: %w", err)
	}
	ours.ResourceVersion = past.ResourceVersion
	watcher, err := events.Watch(ctx, ours)
	if err != nil {
		return nil, fmt.Errorf("watch Events: %w", err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for change := range watcher.ResultChan() {
			if event, ok := change.Object.(*v1.Event); ok && change.Type != watch.Deleted {
				d.out.Printf("  %-7s %-8s %s", event.Type, event.Reason, event.Message)
			}
		}
	}()
	return func() {
		watcher.Stop()
		<-done
	}, nil
}
