package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// A style is an ANSI colour code.
type style string

const (
	plain   style = ""
	heading style = "1"
	danger  style = "1;31"
	good    style = "32"
	caution style = "33"
)

// printer writes all terminal output. It escapes control codes in
// everything that it prints, and only then adds its own colours.
type printer struct {
	writer           io.Writer
	terminal, colour bool
}

func newPrinter(writer io.Writer) *printer {
	file, isFile := writer.(*os.File)
	terminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &printer{writer: writer, terminal: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

// printable escapes whatever a terminal would act on rather than show.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

func (p *printer) styled(s style, text string) string {
	text = printable(text)
	if p.colour && s != plain {
		return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
	}
	return text
}

func (p *printer) line(s style, format string, args ...any) {
	fmt.Fprintln(p.writer, p.styled(s, fmt.Sprintf(format, args...)))
}

// lines prints a text that may have several lines, each after the indent.
func (p *printer) lines(s style, indent, text string) {
	for line := range strings.SplitSeq(text, "\n") {
		p.line(s, "%s%s", indent, line)
	}
}

type row struct {
	style style
	cells []string
}

func (p *printer) table(header []string, rows []row) {
	rows = append([]row{{heading, header}}, rows...)
	widths := make([]int, len(header))
	for _, r := range rows {
		for i, cell := range r.cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(printable(cell)))
		}
	}
	for _, r := range rows {
		var text strings.Builder
		for i, cell := range r.cells {
			fmt.Fprintf(&text, "%-*s", widths[i]+3, printable(cell))
		}
		p.line(r.style, "%s", strings.TrimRight(text.String(), " "))
	}
}

func printJSON[T any](p *printer, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return fmt.Errorf("encode the result: %w", err)
	}
	// JSON escapes only the first 32 control codes by itself.
	var out strings.Builder
	for _, r := range string(text) {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(p.writer, out.String())
	return err
}

// count spells "1 step" and "2 steps".
func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
