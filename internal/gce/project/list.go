package project

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/api/googleapi"

	"github.com/holdfast-lb/holdfast/internal/gce/model"
	"github.com/holdfast-lb/holdfast/loadbalancer/gce/cloudapi"
)

// matching builds a filter for a field that matches any of the patterns whole.
func matching(field string, patterns ...string) string {
	return fmt.Sprintf(`%s eq "(%s)"`, field, strings.Join(patterns, "|"))
}

// literal escapes text for a filter, which gives backslashes a meaning of its own.
func literal(text string) string {
	var pattern strings.Builder
	for _, r := range text {
		switch {
		case r >= 'a' && r <= 'z', r >= '0' && r <= '9', r == '-':
			pattern.WriteRune(r)
		case r == '.':
			pattern.WriteString("[.]")
		default:
			// No resource has such a name. Results are matched again by the caller.
			pattern.WriteByte('.')
		}
	}
	return pattern.String()
}

func listMask(fields string) googleapi.Field {
	return googleapi.Field("nextPageToken,warning/code,items(" + fields + ")")
}

type listCall[C, P any] interface {
	cloudapi.Call[C, *P]
	PageToken(token string) C
	Filter(filter string) C
	Fields(fields ...googleapi.Field) C
}

// collect reads a whole list, normalising each page as it comes.
func collect[C listCall[C, P], P, I any](
	ctx context.Context, api *cloudapi.Client, call C, fields, filter string,
	items func(*P) []*I, normalise func(*I) (model.Resource, error),
) (model.Resources, error) {
	if filter != "" {
		call = call.Filter(filter)
	}
	found := model.Resources{}
	var unreadable error
	err := cloudapi.Pages(ctx, api, call.Fields(listMask(fields)), func(page *P) {
		for _, item := range items(page) {
			if resource, err := normalise(item); err != nil {
				unreadable = err
			} else if resource != nil {
				found[resource.Key()] = resource
			}
		}
	})
	return found, errors.Join(err, unreadable)
}

// one reads a resource, and returns nil if it does not exist.
func one[C cloudapi.Call[C, *I], I any](
	ctx context.Context, api *cloudapi.Client, call C, normalise func(*I) (model.Resource, error),
) (model.Resource, error) {
	item, err := cloudapi.Read(ctx, api, call)
	if cloudapi.ClassOf(err) == cloudapi.NotFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return normalise(item)
}
