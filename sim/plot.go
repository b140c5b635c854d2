package sim

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// Plot is a chart of lines and points, with both axes from zero.
type Plot struct {
	// Name suits a file.
	Name           string
	title          string
	xLabel, yLabel string
	series         []series
}

type series struct {
	label string
	x, y  []float64
}

// The frame of the axes, in pixels. The legend is to its right.
const (
	plotLeft, plotRight = 70, 560
	plotTop, plotBottom = 45, 365
)

// palette stays distinct for readers who confuse red and green.
var palette = []string{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#999999", "#d55e00", "#000000"}

// SVG draws the plot.
func (p Plot) SVG() []byte {
	var xMax, yMax float64
	for _, s := range p.series {
		for i := range s.x {
			xMax, yMax = max(xMax, s.x[i]), max(yMax, s.y[i])
		}
	}
	c := &canvas{x: newAxis(xMax, plotLeft, plotRight), y: newAxis(yMax, plotBottom, plotTop)}
	c.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 420" font-family="sans-serif" font-size="13">` + "\n")
	fmt.Fprintf(c, "<title>%s</title>\n<rect width=\"780\" height=\"420\" fill=\"white\"/>\n", html.EscapeString(p.title))
	c.text(plotLeft, 25, `font-size="16"`, p.title)
	c.text((plotLeft+plotRight)/2, plotBottom+42, `text-anchor="middle"`, p.xLabel)
	c.text(-(plotTop+plotBottom)/2, 18, `text-anchor="middle" transform="rotate(-90)"`, p.yLabel)
	c.grid()
	for i, s := range p.series {
		c.draw(s, palette[i%len(palette)], float64(plotTop+8+20*i))
	}
	c.WriteString("</svg>\n")
	return c.Bytes()
}

// axis maps values from 0 to steps*step onto pixels.
type axis struct {
	step     float64
	steps    int
	from, to float64
}

// newAxis picks a step of 1, 2 or 5 times a power of ten that covers top in at most eight.
func newAxis(top, from, to float64) axis {
	if top <= 0 {
		top = 1
	}
	unit := math.Pow(10, math.Floor(math.Log10(top/8)))
	step := 10 * unit
	for _, factor := range []float64{5, 2, 1} {
		if top/(factor*unit) <= 8 {
			step = factor * unit
		}
	}
	return axis{step, int(math.Ceil(top / step)), from, to}
}

func (a axis) pixel(value float64) float64 {
	return a.from + (a.to-a.from)*value/(a.step*float64(a.steps))
}

type canvas struct {
	bytes.Buffer
	x, y axis
}

func (c *canvas) text(x, y float64, attrs, text string) {
	fmt.Fprintf(c, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attrs, html.EscapeString(text))
}

func (c *canvas) dot(x, y float64, colour string) {
	fmt.Fprintf(c, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"4\" fill=\"%s\"/>\n", x, y, colour)
}

func (c *canvas) grid() {
	for i := range c.x.steps + 1 {
		value := float64(i) * c.x.step
		fmt.Fprintf(c, "<path d=\"M%.1f %dV%d\" stroke=\"#ddd\"/>\n", c.x.pixel(value), plotTop, plotBottom)
		c.text(c.x.pixel(value), plotBottom+18, `text-anchor="middle"`, fmt.Sprintf("%.6g", value))
	}
	for i := range c.y.steps + 1 {
		value := float64(i) * c.y.step
		fmt.Fprintf(c, "<path d=\"M%d %.1fH%d\" stroke=\"#ddd\"/>\n", plotLeft, c.y.pixel(value), plotRight)
		c.text(plotLeft-8, c.y.pixel(value)+4, `text-anchor="end"`, fmt.Sprintf("%.6g", value))
	}
}

func (c *canvas) draw(s series, colour string, legendY float64) {
	points := ""
	for i := range s.x {
		x, y := c.x.pixel(s.x[i]), c.y.pixel(s.y[i])
		points += fmt.Sprintf("%.1f,%.1f ", x, y)
		c.dot(x, y, colour)
	}
	fmt.Fprintf(c, "<polyline points=\"%s\" fill=\"none\" stroke=\"%s\" stroke-width=\"2\"/>\n", points, colour)
	c.dot(plotRight+24, legendY, colour)
	c.text(plotRight+36, legendY+4, "", s.label)
}
