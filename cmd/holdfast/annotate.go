package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// The annotations by which commands ask the directors for something.
const (
	annotationRebalance  = "holdfast-lb.io/rebalance"
	annotationTakeOver   = "holdfast-lb.io/take-over"
	annotationFormerNode = "holdfast-lb.io/former-node"
)

const (
	directorsPoll = 250 * time.Millisecond
	// tidyTimeout bounds the removal of annotations after a command has failed.
	tidyTimeout = 10 * time.Second
)

// annotationPatch sets an annotation, or removes it if the value is empty.
func annotationPatch(key, value string) []byte {
	annotations := map[string]*string{key: nil}
	if value != "" {
		annotations[key] = &value
	}
	text, _ := json.Marshal(annotations) // A map of strings does not fail.
	return fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, text)
}

// annotateDirectors skips a director that is no Node when it removes an annotation.
func (c *cli) annotateDirectors(ctx context.Context, directors []metalinspect.Director, key, value string) error {
	var errs []error
	for _, director := range directors {
		_, err := c.client.CoreV1().Nodes().
			Patch(ctx, director.Node, types.MergePatchType, annotationPatch(key, value), metav1.PatchOptions{})
		if err != nil && (value != "" || !apierrors.IsNotFound(err)) {
			errs = append(errs, fmt.Errorf("change annotation %s of the Node %s: %w", key, director.Node, err))
		}
	}
	return errors.Join(errs...)
}

// whileAnnotated sets an annotation on the directors' Nodes until waitingFor returns nothing, or ctx ends.
func (c *cli) whileAnnotated(
	ctx context.Context, directors []metalinspect.Director, key string,
	waitingFor func(context.Context) ([]string, error),
) (err error) {
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
		defer cancel()
		err = errors.Join(err, c.annotateDirectors(ctx, directors, key, ""))
	}()
	if err := c.annotateDirectors(ctx, directors, key, "true"); err != nil {
		return err
	}
	var waiting []string
	err = wait.PollUntilContextCancel(ctx, directorsPoll, true, func(ctx context.Context) (bool, error) {
		latest, err := waitingFor(ctx)
		if err == nil {
			waiting = latest
		}
		return len(latest) == 0 && err == nil, err
	})
	if err != nil && len(waiting) > 0 {
		return fmt.Errorf("%w, while waiting for:\n  %s", err, strings.Join(waiting, "\n  "))
	}
	return err
}
