package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-lb/holdfast/internal/metallb"
	metalinspect "github.com/holdfast-lb/holdfast/provider/metal/inspect"
)

// imported is the result of import metallb, as JSON has it.
type imported struct {
	Config metallb.File `json:"config"`
	// Notes name what was not carried over.
	Notes []string `json:"notes"`
}

func (c *cli) importCommand(name string) *cobra.Command {
	var files []string
	var recursive, values bool
	cmd := &cobra.Command{
		Use:   "import metallb",
		Short: "Print the bare-metal file for MetalLB's pools, advertisements and peers, and list what it lacks",
		Example: examples(name,
			"From the cluster, as values for the chart", "import metallb --values > values.yaml",
			"From manifests, without a cluster", "import metallb -f metallb/ > holdfast.yaml"),
		Args: namesMetalLB, ValidArgs: []cobra.Completion{"metallb"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			objects, class, err := c.readMetalLB(cmd.Context(), files, recursive)
			if err != nil {
				return err
			}
			return c.printImport(objects, class, values)
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil,
		"A manifest or a directory of them, to read in place of the cluster. - is standard input.")
	cmd.Flags().BoolVarP(&recursive, "recursive", "R", false, "Also read the directories within a directory.")
	cmd.Flags().BoolVar(&values, "values", false, "Print values for the chart, in place of the file.")
	return cmd
}

func namesMetalLB(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || !strings.EqualFold(args[0], "metallb") {
		return fmt.Errorf("only MetalLB is supported: write %s metallb", cmd.CommandPath())
	}
	return nil
}

func (c *cli) findMetalLB(ctx context.Context) (*metallb.Installation, error) {
	if err := c.connect(); err != nil {
		return nil, err
	}
	return metallb.Find(ctx, c.client, c.dynamic)
}

func (c *cli) readMetalLB(
	ctx context.Context, arguments []string, recursive bool,
) (objects []metallb.Object, class string, err error) {
	if len(arguments) == 0 {
		installation, err := c.findMetalLB(ctx)
		if err != nil {
			return nil, "", err
		}
		return installation.Objects, installation.Class(), nil
	}
	for _, argument := range arguments {
		files, err := filesIn(argument, recursive)
		if err != nil {
			return nil, "", err
		}
		for _, file := range files {
			read, err := c.readManifest(file)
			if err != nil {
				return nil, "", err
			}
			decoded, err := metallb.Decode(read.OtherSources)
			if err != nil {
				return nil, "", fmt.Errorf("%s: %w", fileName(file), err)
			}
			objects = append(objects, decoded...)
		}
	}
	return objects, "", nil
}

func (c *cli) printImport(objects []metallb.Object, class string, asValues bool) error {
	file, notes, err := metallb.Convert(objects, class)
	if err != nil {
		return err
	}
	text, err := yaml.Marshal(file)
	if err != nil {
		return fmt.Errorf("encode the file: %w", err)
	}
	if faults := metalinspect.Check("holdfast.yaml", string(text)); faults != nil {
		for fault := range strings.SplitSeq(faults.Error(), "\n") {
			notes = append(notes, "Holdfast refuses the file until this is corrected: "+fault)
		}
	}
	if c.output == outputJSON {
		return printJSON(c.out, imported{Config: file, Notes: append([]string{}, notes...)})
	}
	// The notes are in the file too, so that they stay with it.
	for _, note := range notes {
		c.out.line(plain, "# %s", note)
		if !c.out.terminal {
			c.warn(note)
		}
	}
	indent := ""
	if asValues {
		c.out.lines(plain, "", "provider: metal\nmetal:\n  config:")
		indent = "    "
	}
	c.out.lines(plain, indent, strings.TrimSuffix(string(text), "\n"))
	return nil
}
