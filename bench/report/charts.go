package main

import (
	"bytes"
	"cmp"
	"fmt"
	"image/color"
	"math"
	"os"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/asynckit/asynckit/bench/overload"
)

// colors has ours first.
var colors = []color.Color{
	color.RGBA{0x00, 0x72, 0xb2, 0xff},
	color.RGBA{0xe6, 0x9f, 0x00, 0xff},
	color.RGBA{0xd5, 0x5e, 0x00, 0xff},
	color.RGBA{0x99, 0x99, 0x99, 0xff},
}

func newPlot(title, axis string) *plot.Plot {
	plot.DefaultFont.Variant, plotter.DefaultFont.Variant = "Sans", "Sans"
	p := plot.New()
	p.Title.Text, p.X.Label.Text = title, axis
	p.Title.Padding = 8
	return p
}

// save writes p as a PNG, with a margin.
func save(p *plot.Plot, width, height vg.Length, path string) error {
	const margin = 12
	img := vgimg.New(width+2*margin, height+2*margin)
	p.Draw(draw.Crop(draw.New(img), margin, -margin, margin, -margin))
	var png bytes.Buffer
	if _, err := (vgimg.PngCanvas{Canvas: img}).WriteTo(&png); err != nil {
		return err
	}
	return os.WriteFile(path, png.Bytes(), 0o644)
}

// addBars draws one horizontal bar for each value, with its label at the right.
func addBars(p *plot.Plot, values []float64, labels []string, c color.Color, width, offset vg.Length) (*plotter.BarChart, error) {
	bars, err := plotter.NewBarChart(plotter.Values(values), width)
	if err != nil {
		return nil, err
	}
	bars.Horizontal, bars.Color, bars.Offset, bars.LineStyle.Width = true, c, offset, 0
	ends := make(plotter.XYs, len(values))
	for i, v := range values {
		ends[i] = plotter.XY{X: max(v, 0), Y: float64(i)}
	}
	text, err := plotter.NewLabels(plotter.XYLabels{XYs: ends, Labels: labels})
	if err != nil {
		return nil, err
	}
	text.Offset = vg.Point{X: 4, Y: offset - 3}
	p.Add(bars, text)
	return bars, nil
}

// costChart draws the ratio of each row, on a doubling scale.
func costChart(path string, rows []row) error {
	rows = slices.Clone(rows)
	slices.SortFunc(rows, func(a, b row) int { return cmp.Compare(a.ratio(), b.ratio()) })
	var names, labels []string
	var doublings []float64
	for _, r := range rows {
		names, doublings = append(names, r.What), append(doublings, math.Log2(r.ratio()))
		labels = append(labels, fmt.Sprintf("%.2fx: %s, %s %s", r.ratio(),
			quantity(r.ours.value, r.Metric), r.peers[0].name, quantity(r.peers[0].value, r.Metric)))
	}
	p := newPlot("Cost beside the fastest peer", "the peer's cost over asynckit's (left of 1x, the peer wins)")
	if _, err := addBars(p, doublings, labels, colors[0], 12, 0); err != nil {
		return err
	}
	p.NominalY(names...)
	p.X.Max += 2 // room for the labels
	var ticks plot.ConstantTicks
	for d := -3.0; d <= p.X.Max+1; d++ {
		ticks = append(ticks, plot.Tick{Value: d, Label: fmt.Sprintf("%gx", math.Exp2(d))})
	}
	p.X.Tick.Marker = ticks
	return save(p, 860, vg.Length(70+18*len(rows)), path)
}

// overloadChart draws each limiter's goodput in each scenario.
func overloadChart(path string, rows []overload.Row) error {
	p := newPlot("Goodput under overload", "answers in time, % of what the backend could give (in brackets: critical requests that succeeded)")
	return limiterChart(p, path, rows, func(_ overload.Target, r overload.Result) (float64, string) {
		return r.Goodput, fmt.Sprintf("%.0f (%.0f)", r.Goodput, r.Critical)
	})
}

// serviceChart draws the lowest of the percentages that each scenario has a target for.
func serviceChart(path string, rows []overload.Row) error {
	p := newPlot("A whole service behind one limiter", "answers in time, % of those possible, for the routes that did worst")
	return limiterChart(p, path, rows, func(want overload.Target, r overload.Result) (float64, string) {
		worst := 100.0
		for _, figure := range [][2]float64{{want.Goodput, r.Goodput}, {want.Bystanders, r.Bystanders}, {want.Critical, r.Critical}} {
			if figure[0] > 0 {
				worst = min(worst, figure[1])
			}
		}
		return worst, fmt.Sprintf("%.0f", worst)
	})
}

// limiterChart draws a bar for each limiter in each scenario.
func limiterChart(p *plot.Plot, path string, rows []overload.Row, bar func(overload.Target, overload.Result) (float64, string)) error {
	rows = slices.Clone(rows)
	slices.Reverse(rows) // the axis runs upwards
	limiters := len(rows[0].Results)
	const width = 10
	for i, limiter := range rows[0].Results {
		var goodput []float64
		var labels []string
		for _, row := range rows {
			value, label := bar(row.Target, row.Results[i])
			goodput, labels = append(goodput, value), append(labels, label)
		}
		bars, err := addBars(p, goodput, labels, colors[i%len(colors)], width, vg.Length(float64(limiters-1)/2-float64(i))*width)
		if err != nil {
			return err
		}
		p.Legend.Add(limiter.Limiter, bars)
	}
	var names []string
	for _, row := range rows {
		names = append(names, row.Scenario)
	}
	p.NominalY(names...)
	p.Legend.Top, p.X.Max = true, 150 // room for the legend
	p.X.Tick.Marker = plot.ConstantTicks{{Value: 0, Label: "0"}, {Value: 50, Label: "50"}, {Value: 100, Label: "100"}}
	return save(p, 760, vg.Length(70+(14+width*limiters)*len(rows)), path)
}
