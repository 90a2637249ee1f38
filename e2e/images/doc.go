// Package images tests the controller's image, and the programs' versions. hack/lab.sh runs it.
package images
