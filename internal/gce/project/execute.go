package project

import (
	"context"
	"errors"
	"fmt"

	"github.com/holdfast-lb/holdfast/internal/apicall"
	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/internal/refresh"
	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// Execute carries out one step and records its effect in the view. It returns
// false, and no error, for a step that turned out to need no write of ours.
func (p *Project) Execute(ctx context.Context, action model.Action) (applied bool, err error) {
	key := action.Resource.Key()
	if action.Op == model.AwaitHealth {
		return true, p.awaitHealth(ctx, key.Name, action.Members)
	}
	if p.isShared(key) || action.Op == model.Delete {
		// The first of many Services makes the change, and the others find it made.
		unlock, err := p.lock(ctx, key)
		if err != nil {
			return false, err
		}
		defer unlock()
		if !stillNeeded(&action, p.store.get(key)) && !p.blindDeletion(action) {
			return false, nil
		}
	}
	if _, manual := p.ManualChange(action); manual {
		return false, nil
	}
	if p.isShared(key) {
		// Any Service may be waiting for this write.
		ctx = apicall.Foreground(ctx)
	}
	if key.Kind == model.KindInstanceGroup {
		defer p.groups.beginWrite(key, action.Op == model.RemoveMembers)()
	}
	if key.Zone != "" {
		ctx = apicall.WithRetryLimit(ctx, refresh.RetryLimit)
	}
	if action.Guard == (model.Key{}) {
		return p.execute(ctx, action)
	}
	return p.deleteShared(ctx, action)
}

// lock waits for other writes to a resource, an earlier process's included.
func (p *Project) lock(ctx context.Context, key model.Key) (unlock func(), err error) {
	waitCtx, cancel := p.groups.unlessBusy(ctx, key)
	defer cancel()
	unlock, err = p.writes.Lock(waitCtx, key)
	if err != nil {
		return nil, fmt.Errorf("wait for another Service's write: %w", err)
	}
	if _, err := p.awaitInherited(ctx, func(other model.Key) bool { return other == key }); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (p *Project) blindDeletion(action model.Action) bool {
	_, hidden := p.manual.visibility()
	return hidden && action.Op == model.Delete && action.Resource.Key().Kind == model.KindFirewall
}

func (p *Project) deleteShared(ctx context.Context, action model.Action) (bool, error) {
	key := action.Resource.Key()
	end, err := p.shared.beginDeletion(key, action.Guard, func() bool {
		return len(p.store.users(action.Guard, "")) > 0
	})
	if err != nil {
		return false, err
	}
	defer end()
	applied, err := p.execute(ctx, action)
	if cloudapi.ClassOf(err) == cloudapi.InUse {
		p.shared.pin(key)
		return false, nil
	}
	return applied, err
}

// stillNeeded trims an action to what the current resource lacks.
func stillNeeded(action *model.Action, current model.Resource) bool {
	members := model.MembersOf(current)
	switch action.Op {
	case model.Insert:
		return current == nil
	case model.Delete:
		return current != nil
	case model.AddMembers:
		action.Members = model.Without(action.Members, members)
		action.Resource = model.WithMembers(action.Resource, model.Set(members, action.Members))
		return len(action.Members) > 0
	case model.RemoveMembers:
		action.Members = model.Common(action.Members, members)
		action.Resource = model.WithMembers(action.Resource, model.Without(members, action.Members))
		return len(action.Members) > 0
	default:
		if current != nil {
			action.Before = current
		}
		return current == nil || differ(current, action.Resource)
	}
}

func differ(a, b model.Resource) bool {
	switch a := a.(type) {
	case model.Firewall:
		return differAs(a, b)
	case model.HealthCheck:
		return differAs(a, b)
	case model.BackendService:
		return differAs(a, b)
	case model.ForwardingRule:
		return differAs(a, b)
	case model.TargetPool:
		return differAs(a, b)
	default:
		return true
	}
}

func differAs[T model.Resource](a T, b model.Resource) bool {
	other, _ := b.(T)
	return len(loadbalancer.Compare(a, other)) > 0
}

func (p *Project) execute(ctx context.Context, action model.Action) (bool, error) {
	key := action.Resource.Key()
	err := p.apiOf(key.Kind).write(ctx, action)
	if errors.Is(err, cloudapi.ErrUnconfirmed) && p.confirmByReading(ctx, action) {
		return true, nil
	}
	switch class := cloudapi.ClassOf(err); {
	case action.Op == model.Delete && (err == nil || class == cloudapi.NotFound):
		p.store.wrote(key, nil)
		return err == nil, nil
	case class == cloudapi.Forbidden && key.Kind == model.KindFirewall && p.cfg.SharedVPC():
		p.manual.record(p.gcloudCommand(action))
		return false, nil
	case err != nil:
		p.operations.noteFailure(action, err)
		if key.Kind == model.KindInstanceGroup && class == cloudapi.Transient {
			// The listing shows other Services that the zone is failing, or else what the write has done.
			p.groupList(key.Zone).Start(ctx)
		}
		return false, p.rejected.learn(action, err)
	case action.Op == model.Insert && leavesIPToServer(action.Resource):
		return true, p.readOne(ctx, key)
	default:
		p.store.wrote(key, action.Resource)
		return true, nil
	}
}

func leavesIPToServer(resource model.Resource) bool {
	switch r := resource.(type) {
	case model.Address:
		return !r.IP.IsValid()
	case model.ForwardingRule:
		return !r.IP.IsValid()
	default:
		return false
	}
}
