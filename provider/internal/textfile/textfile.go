// Package textfile reads the files that people write, however they were saved.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's text. Its errors leave naming the file to the caller.
func Read(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", withoutPath(err)
	}
	defer file.Close()
	return ReadFrom(file, limit)
}

// ReadFrom is Read for a stream. It reads no more than the limit allows.
func ReadFrom(reader io.Reader, limit int) (string, error) {
	data, err := io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	if err != nil {
		return "", withoutPath(err)
	}
	if len(data) > limit {
		return "", fmt.Errorf("the file is larger than %d KiB", limit>>10)
	}
	return decode(data)
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// decode undoes what editors do to text: encodings, line ends, odd spaces.
func decode(data []byte) (string, error) {
	// Without a byte-order mark, UTF-16 shows by the zero half of its first character.
	encoding := unicode.UTF8
	switch slices.Index(data[:min(2, len(data))], 0) {
	case 0:
		encoding = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case 1:
		encoding = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.NewDecoder()), string(data))
	if err != nil || strings.ContainsRune(text, 0) {
		return "", errors.New("the file is not text in UTF-8 or UTF-16")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\u200b", "", "\ufeff", "").Replace(text), nil
}
