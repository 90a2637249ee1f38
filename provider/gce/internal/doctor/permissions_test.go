package doctor

import "testing"

func TestResourceManagerIsReachedTheWayThatComputeIs(t *testing.T) {
	const public = "https://cloudresourcemanager.googleapis.com/"
	for compute, want := range map[string]string{
		"":                                       public,
		"https://www.googleapis.com/compute/v1/": public,
		"https://compute.googleapis.com/compute/v1/":       public,
		"https://compute-psc.p.googleapis.com/compute/v1/": "https://cloudresourcemanager-psc.p.googleapis.com/",
		"http://compute.example.com:8080/compute/v1/":      "http://compute.example.com:8080/",
	} {
		if got := resourceManagerEndpoint(compute); got != want {
			t.Errorf("%q gives %q, want %q", compute, got, want)
		}
	}
}
