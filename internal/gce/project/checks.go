package project

import (
	"context"

	"google.golang.org/api/compute/v1"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

func (p *Project) writeLegacyCheck(ctx context.Context, action model.Action, check model.HealthCheck) error {
	api, project := p.api.Compute.HttpHealthChecks, p.cfg.Project
	body := &compute.HttpHealthCheck{
		Name: check.Name, Description: check.Description, Port: check.Port, RequestPath: check.Path,
		CheckIntervalSec:   check.Interval,
		TimeoutSec:         check.Timeout,
		HealthyThreshold:   check.Healthy,
		UnhealthyThreshold: check.Unhealthy,
	}
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, check.Name))
	case model.Insert:
		return cloudapi.Write(ctx, p.api, api.Insert(project, body))
	default:
		return cloudapi.Write(ctx, p.api, api.Patch(project, check.Name, body))
	}
}

func (p *Project) writeCheck(ctx context.Context, action model.Action, check model.HealthCheck) error {
	api, project := p.api.Compute.HealthChecks, p.cfg.Project
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, check.Name))
	case model.Insert:
		return cloudapi.Write(ctx, p.api, api.Insert(project, checkBody(action, check)))
	default:
		return cloudapi.Write(ctx, p.api, api.Patch(project, check.Name, checkBody(action, check)))
	}
}

func (p *Project) writeRegionalCheck(ctx context.Context, action model.Action, check model.HealthCheck) error {
	api, project, region := p.api.Compute.RegionHealthChecks, p.cfg.Project, p.cfg.Region
	switch action.Op {
	case model.Delete:
		return cloudapi.Write(ctx, p.api, api.Delete(project, region, check.Name))
	case model.Insert:
		return cloudapi.Write(ctx, p.api, api.Insert(project, region, checkBody(action, check)))
	default:
		return cloudapi.Write(ctx, p.api, api.Patch(project, region, check.Name, checkBody(action, check)))
	}
}

func checkBody(action model.Action, check model.HealthCheck) *compute.HealthCheck {
	body := &compute.HealthCheck{
		Name: check.Name, Description: check.Description, Type: check.Type,
		HttpHealthCheck:    &compute.HTTPHealthCheck{Port: check.Port, RequestPath: check.Path},
		CheckIntervalSec:   check.Interval,
		TimeoutSec:         check.Timeout,
		HealthyThreshold:   check.Healthy,
		UnhealthyThreshold: check.Unhealthy,
	}
	if action.Op == model.Insert {
		return body
	}
	body.ForceSendFields = []string{"Description"}
	if before, _ := action.Before.(model.HealthCheck); before.Type != check.Type {
		body.NullFields = []string{
			"TcpHealthCheck", "SslHealthCheck", "HttpsHealthCheck", "Http2HealthCheck", "GrpcHealthCheck",
			"GrpcTlsHealthCheck",
		}
	}
	return body
}
