package fake

import (
	"cmp"
	"net/http"
	"slices"

	"google.golang.org/api/compute/v1"
)

const (
	noAffinity = "NONE"

	maxMembersOnInsert = 200
	maxMembersPerCall  = 1000

	fieldChecks = "resource.healthChecks"
)

func (c *Cloud) servePools() *kind[compute.TargetPool] {
	k := &kind[compute.TargetPool]{
		cloud: c, scopeKind: regional, collection: targetPools, noun: "targetPool", quota: QuotaTargetPools,
		table: func(w *world) *table[compute.TargetPool] { return &w.pools },
		header: func(p *compute.TargetPool) header {
			return header{&p.Id, &p.Kind, &p.Name, &p.Description, &p.SelfLink, &p.CreationTimestamp, &p.Region}
		},
		echo: func(p *compute.TargetPool) {
			if c.opts.OmitDefaultAffinity && p.SessionAffinity == noAffinity {
				p.SessionAffinity = ""
			}
		},
		admit:  c.admitPool,
		usedBy: c.ruleFor,
		stored: func(at ref, old, next *compute.TargetPool) {
			if next != nil && (old == nil || !slices.Equal(old.HealthChecks, next.HealthChecks)) {
				c.probes.restart(at, everyone)
			}
		},
	}
	k.serveLifecycle()
	serveAction(k, "addInstance", c.addPoolMembers)
	serveAction(k, "removeInstance", c.removePoolMembers)
	serveAction(k, "addHealthCheck", c.addPoolCheck)
	serveAction(k, "removeHealthCheck", c.removePoolCheck)
	k.serve(http.MethodPost, "/*/getHealth", "getHealth", Read, c.getPoolHealth)
	return k
}

func (c *Cloud) admitPool(p proposal[compute.TargetPool]) error {
	pool := p.next
	if pool.BackupPool != "" {
		return errNotModelled("resource.backupPool", pool.BackupPool)
	}
	if err := cmp.Or(
		checkEnum("resource.sessionAffinity", cmp.Or(pool.SessionAffinity, noAffinity), noAffinity, "CLIENT_IP",
			"CLIENT_IP_PROTO"),
		checkCount("resource.instances", pool.Instances, maxMembersOnInsert),
		c.admitPoolChecks(p.at, pool.HealthChecks),
	); err != nil {
		return err
	}
	members, err := c.resolveMembers(p.at, pool.Instances)
	if err != nil {
		return err
	}
	pool.Instances, _ = c.withMembers(nil, members)
	return nil
}

func (c *Cloud) admitPoolChecks(at ref, links []string) error {
	for i := range links {
		if _, err := c.kinds.httpChecks.follow(at, fieldChecks, &links[i]); err != nil {
			return err
		}
	}
	return checkCount(fieldChecks, links, 1)
}

// resolveMembers expands references to instances, which need not exist.
func (c *Cloud) resolveMembers(from ref, references []string) ([]ref, error) {
	members := make([]ref, len(references))
	for i, reference := range references {
		vm, err := c.resolve(from, instances, reference, zonal, instances)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(c.opts.Zones, vm.scope().name()) {
			return nil, errInvalid(instances, reference, "The instance must be in a zone of region "+c.region+".")
		}
		members[i] = vm
	}
	return members, nil
}

// namedMembers reads the instances of a call that adds or removes members.
func (c *Cloud) namedMembers(from ref, named []*compute.InstanceReference) ([]ref, error) {
	if err := checkRange(instances, int64(len(named)), 1, maxMembersPerCall); err != nil {
		return nil, err
	}
	references := make([]string, len(named))
	for i, reference := range named {
		references[i] = reference.Instance
	}
	return c.resolveMembers(from, references)
}

// withMembers returns a new, shuffled list that includes the VMs, and which of them it lacked.
func (c *Cloud) withMembers(links []string, vms []ref) (all []string, added []ref) {
	all, present := slices.Clone(links), refSet(links)
	for _, at := range vms {
		if present[at] {
			continue
		}
		link := at.link()
		if vm := c.live.instances.get(at); vm != nil && vm.SelfLink == link {
			link = vm.SelfLink // One string then serves a thousand pools.
		}
		all, added, present[at] = append(all, link), append(added, at), true
	}
	shuffle(c, all)
	return all, added
}

func (c *Cloud) addPoolMembers(
	at ref, pool *compute.TargetPool, body *compute.TargetPoolsAddInstanceRequest,
) (func(), error) {
	vms, err := c.namedMembers(at, body.Instances)
	if err != nil {
		return nil, err
	}
	for _, vm := range vms {
		if _, err := c.kinds.instances.lookUp(vm); err != nil {
			return nil, err
		}
	}
	return func() {
		var added []ref
		pool.Instances, added = c.withMembers(pool.Instances, vms)
		c.kinds.pools.set(at, pool)
		c.probes.restart(at, added...)
	}, nil
}

func (c *Cloud) removePoolMembers(
	at ref, pool *compute.TargetPool, body *compute.TargetPoolsRemoveInstanceRequest,
) (func(), error) {
	vms, err := c.namedMembers(at, body.Instances)
	return func() {
		pool.Instances = without(pool.Instances, vms...)
		c.kinds.pools.set(at, pool)
	}, err
}

func (c *Cloud) addPoolCheck(
	at ref, pool *compute.TargetPool, body *compute.TargetPoolsAddHealthCheckRequest,
) (func(), error) {
	pool.HealthChecks = slices.Clone(pool.HealthChecks)
	for _, check := range body.HealthChecks {
		pool.HealthChecks = append(pool.HealthChecks, check.HealthCheck)
	}
	return func() { c.kinds.pools.set(at, pool) }, cmp.Or(
		checkRange(fieldChecks, int64(len(body.HealthChecks)), 1, 1),
		c.admitPoolChecks(at, pool.HealthChecks),
	)
}

func (c *Cloud) removePoolCheck(
	at ref, pool *compute.TargetPool, body *compute.TargetPoolsRemoveHealthCheckRequest,
) (func(), error) {
	if err := checkRange(fieldChecks, int64(len(body.HealthChecks)), 1, 1); err != nil {
		return nil, err
	}
	check, err := c.resolve(at, fieldChecks, body.HealthChecks[0].HealthCheck, global, httpHealthChecks)
	if err != nil {
		return nil, err
	}
	if !refersTo(pool.HealthChecks, check) {
		return nil, errInvalid(fieldChecks, check, "The target pool does not use this health check.")
	}
	pool.HealthChecks = without(pool.HealthChecks, check)
	return func() { c.kinds.pools.set(at, pool) }, nil
}

func (c *Cloud) getPoolHealth(r *request) (any, error) {
	body, err := decode[compute.InstanceReference](r.body)
	if err != nil {
		return nil, err
	}
	vm := c.expand(r.at, body.Instance)
	statuses, err := c.healthReport(r.at, func(m membership) bool { return m.vm == vm })
	if err != nil {
		return nil, err
	}
	if len(statuses) == 0 {
		return nil, errInvalid("instance", body.Instance, "The instance is not a member of the target pool.")
	}
	return &compute.TargetPoolInstanceHealth{Kind: "compute#targetPoolInstanceHealth", HealthStatus: statuses}, nil
}
