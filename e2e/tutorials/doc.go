// Package tutorials holds only a test, which types each tutorial's commands and compares what they print.
package tutorials
