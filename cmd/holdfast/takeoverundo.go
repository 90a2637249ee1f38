package main

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func (t *takeover) planUndo(ctx context.Context) (stages []stage, farewell string, err error) {
	if err := t.read(ctx); err != nil {
		return nil, "", err
	}
	if err := t.awaitNoController(ctx); err != nil {
		return nil, "", fmt.Errorf("scale Holdfast's controller to zero first, and leave its agents running: %w", err)
	}
	return []stage{
		{"Set ipMode to VIP, so that kube-proxy serves the addresses again", t.restoreIPMode},
		{"Restore MetalLB's L2Advertisements, and release the Services, which ends their open connections", t.giveBack},
		{"Restore its webhooks", t.metalLB.CloseWebhooks},
		{"Start its controller", t.metalLB.StartController},
	}, "MetalLB serves the Services. Uninstall Holdfast before its controller starts again.", nil
}

func (t *takeover) restoreIPMode(ctx context.Context) error {
	for _, service := range t.services {
		var operations []string
		for i, ingress := range service.Status.LoadBalancer.Ingress {
			if isProxied(ingress) {
				operations = append(operations,
					fmt.Sprintf(`{"op":"replace","path":"/status/loadBalancer/ingress/%d/ipMode","value":"VIP"}`, i))
			}
		}
		if len(operations) == 0 {
			continue
		}
		_, err := t.client.CoreV1().Services(service.Namespace).Patch(ctx, service.Name, types.JSONPatchType,
			[]byte("["+strings.Join(operations, ",")+"]"), metav1.PatchOptions{}, "status")
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("set the ipMode of %s: %w", nameOf(service), err)
		}
	}
	return settle(ctx)
}

// giveBack lets the speakers announce first, so that some host answers for each address throughout.
func (t *takeover) giveBack(ctx context.Context) error {
	// A takeover that was interrupted may have left this.
	if err := t.annotateDirectors(ctx, t.directors, annotationTakeOver, ""); err != nil {
		return err
	}
	if err := t.metalLB.Announce(ctx); err != nil {
		return err
	}
	noted := map[*v1.Service]string{}
	for _, service := range t.services {
		if err := t.releaseService(ctx, service); err != nil {
			return fmt.Errorf("release %s: %w", nameOf(service), err)
		}
		noted[service] = ""
	}
	return t.setFormerNodes(ctx, noted)
}
