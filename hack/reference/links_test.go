package main

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fencedCode  = regexp.MustCompile("(?s)```.*?```")
	inlineLink  = regexp.MustCompile(`\]\(([^)\s]+)`)
	headingLine = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the anchors that GitHub gives a page's headings.
func anchors(page string) []string {
	var found []string
	repeats := map[string]int{}
	for _, heading := range headingLine.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
		if n := repeats[anchor]; n > 0 {
			found = append(found, fmt.Sprintf("%s-%d", anchor, n))
		} else {
			found = append(found, anchor)
		}
		repeats[anchor]++
	}
	return found
}

func TestLinksResolve(t *testing.T) {
	t.Chdir(repository)
	pages, err := filepath.Glob("docs/*.md")
	must(t, err)
	parts, err := filepath.Glob("docs/*/*.md")
	must(t, err)
	index := read(t, "docs/README.md")
	for _, page := range parts {
		if !strings.Contains(index, "("+strings.TrimPrefix(page, "docs/")+")") {
			t.Errorf("docs/README.md does not list %s", page)
		}
	}
	for _, page := range slices.Concat(pages, parts, []string{"README.md", "CONTRIBUTING.md", "SECURITY.md"}) {
		for _, match := range inlineLink.FindAllStringSubmatch(fencedCode.ReplaceAllString(read(t, page), ""), -1) {
			link, err := url.Parse(match[1])
			must(t, err)
			if link.IsAbs() {
				continue
			}
			target := page
			if link.Path != "" {
				target = filepath.Join(filepath.Dir(page), link.Path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, link, err)
			} else if link.Fragment != "" && strings.HasSuffix(target, ".md") &&
				!slices.Contains(anchors(read(t, target)), link.Fragment) {
				t.Errorf("%s links to %s, which has no such heading", page, link)
			}
		}
	}
}
