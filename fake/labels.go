package fake

import (
	"regexp"

	"google.golang.org/api/compute/v1"
)

const maxLabels = 64

var labelPattern = regexp.MustCompile(`^[a-z][-_a-z0-9]{0,62}=[-_a-z0-9]{0,63}$`)

func checkLabels(body *compute.RegionSetLabelsRequest, fingerprint string) error {
	if body.LabelFingerprint != fingerprint {
		return errFingerprint()
	}
	if len(body.Labels) > maxLabels {
		return errTooMany("labels", len(body.Labels), maxLabels)
	}
	for key, value := range body.Labels {
		if !labelPattern.MatchString(key + "=" + value) {
			return errInvalid("labels", key, "Must be lower-case letters, digits, underscores and dashes.")
		}
	}
	return nil
}

func (c *Cloud) setAddressLabels(at ref, a *compute.Address, body *compute.RegionSetLabelsRequest) (func(), error) {
	if err := checkLabels(body, a.LabelFingerprint); err != nil {
		return nil, err
	}
	a.Labels, a.LabelFingerprint = body.Labels, c.newFingerprint()
	return func() { c.kinds.addresses.set(at, a) }, nil
}

func (c *Cloud) setRuleLabels(
	at ref, rule *compute.ForwardingRule, body *compute.RegionSetLabelsRequest,
) (func(), error) {
	if err := checkLabels(body, rule.LabelFingerprint); err != nil {
		return nil, err
	}
	rule.Labels, rule.LabelFingerprint = body.Labels, c.newFingerprint()
	return func() { c.kinds.rules.set(at, rule) }, nil
}
