package project

import (
	"context"

	"github.com/holdfast-lb/holdfast/loadbalancer"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/internal/model"
)

// Execute carries out one step and records its effect in the view. It returns
// false, and no error, for a step that turned out to need no write of ours.
func (p *Project) Execute(ctx context.Context, action model.Action) (applied bool, err error) {
	key := action.Resource.Key()
	if action.Op == model.AwaitHealth {
		return true, p.awaitHealth(ctx, key.Name, action.Members)
	}
	if _, manual := p.ManualChange(action); manual {
		return false, nil
	}
	if p.isShared(key) {
		return p.executeShared(ctx, action)
	}
	return p.execute(ctx, action)
}

// executeShared lets the first of many Services make a change, and the others
// find it made.
func (p *Project) executeShared(ctx context.Context, action model.Action) (bool, error) {
	key := action.Resource.Key()
	unlock, err := p.shared.lock(ctx, key)
	if err != nil {
		return false, err
	}
	defer unlock()
	if _, manual := p.ManualChange(action); manual || !stillNeeded(&action, p.store.get(key)) {
		return false, nil
	}
	if action.Guard == (model.Key{}) {
		return p.execute(ctx, action)
	}

	end, err := p.shared.beginDeletion(key, action.Guard, func() bool { return len(p.store.users(action.Guard, "")) > 0 })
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
		action.Members = model.Without(action.Members, model.Without(action.Members, members))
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
	case model.Check:
		return differAs(a, b)
	case model.Backend:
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
	err := p.write(ctx, action)
	switch class := cloudapi.ClassOf(err); {
	case action.Op == model.Delete && (err == nil || class == cloudapi.NotFound):
		p.store.wrote(key, nil)
		return err == nil, nil
	case class == cloudapi.Forbidden && key.Kind == model.KindFirewall && p.cfg.SharedVPC():
		p.manual.record(p.gcloudCommand(action))
		return false, nil
	case err != nil:
		return false, err
	case action.Op == model.Insert && leavesIPToServer(action.Resource):
		return true, p.get(ctx, key)
	default:
		p.store.wrote(key, action.Resource)
		return true, nil
	}
}

func leavesIPToServer(resource model.Resource) bool {
	switch r := resource.(type) {
	case model.Address:
		return !r.IP.IsValid()
	case model.Rule:
		return !r.IP.IsValid()
	default:
		return false
	}
}
