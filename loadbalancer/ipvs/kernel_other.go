//go:build !linux

package ipvs

import "errors"

func openKernel(Options) (kernel, error) { return nil, errors.New("IPVS needs Linux") }

func openKernelToClean(opts Options) (kernel, error) { return openKernel(opts) }
