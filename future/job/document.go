package job

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A document walks JSON that is known to be valid, with each object's members in
// order of name. It builds no tree, which would take 50 times the size of the text.
//
// To sort an object's members it must step over their values, and then visit them.
// With deep nesting that would read the text once for each level. So a first pass
// notes where the objects and arrays end that are members' values.
type document struct {
	text    []byte
	spans   []span   // in order of start
	members []member // those of the objects being visited, innermost last
}

// A span is the extent of an object or an array.
type span struct{ start, end int }

type member struct {
	name  []byte // unescaped
	value int    // where it starts
}

// reset makes the first pass over text.
func (d *document) reset(text []byte) {
	const shortestSpan = len(`"":[],`)
	brackets := bytes.Count(text, []byte("{")) + bytes.Count(text, []byte("["))
	d.text, d.spans = text, slices.Grow(d.spans[:0], min(brackets, len(text)/shortestSpan))

	open := make([]int, 0, 16) // an index in spans for each open bracket, or -1
	members, valueAt := 0, -1
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = d.endOfString(i) - 1
		case ':':
			members, valueAt = members+1, d.next(i)
		case '{', '[':
			if open = append(open, -1); i == valueAt {
				open[len(open)-1] = len(d.spans)
				d.spans = append(d.spans, span{start: i})
			}
		case '}', ']':
			if n := open[len(open)-1]; n >= 0 {
				d.spans[n].end = i + 1
			}
			open = open[:len(open)-1]
		}
	}
	d.members = slices.Grow(d.members[:0], members)
}

// next returns the position of the first value, name or closing bracket from i on.
func (d *document) next(i int) int {
	for d.text[i] <= ' ' || d.text[i] == ',' || d.text[i] == ':' {
		i++
	}
	return i
}

func (d *document) endOfString(start int) int {
	for i := start + 1; ; i++ {
		i += bytes.IndexByte(d.text[i:], '"')
		// The quote is escaped if an odd number of backslashes leads up to it.
		before := i
		for d.text[before-1] == '\\' {
			before--
		}
		if (i-before)%2 == 0 {
			return i + 1
		}
	}
}

// end returns the position after a value that is a scalar or a member's.
func (d *document) end(start int) int {
	switch d.text[start] {
	case '"':
		return d.endOfString(start)
	case '{', '[':
		n, _ := slices.BinarySearchFunc(d.spans, start, func(s span, start int) int { return cmp.Compare(s.start, start) })
		return d.spans[n].end
	}
	i := start
	for i < len(d.text) && d.text[i] > ' ' && d.text[i] != ',' && d.text[i] != '}' && d.text[i] != ']' {
		i++
	}
	return i
}

// object calls visit with the members of the object at start, and returns the
// object's end. They are sorted by name, and of those with one name only the last
// is kept. A name that has a twin, exactly or in another case, is returned too.
func (d *document) object(start int, visit func([]member)) (end int, repeated []byte) {
	outer := len(d.members)
	i, hasCapitals := d.next(start+1), false
	for d.text[i] != '}' {
		nameEnd := d.endOfString(i)
		m := member{name: d.text[i+1 : nameEnd-1], value: d.next(nameEnd)}
		if bytes.IndexByte(m.name, '\\') >= 0 {
			m.name = appendUnescaped(make([]byte, 0, len(m.name)), m.name)
		}
		hasCapitals = hasCapitals || slices.ContainsFunc(m.name, func(c byte) bool { return 'A' <= c && c <= 'Z' || c >= utf8.RuneSelf })
		d.members = append(d.members, m)
		i = d.next(d.end(m.value))
	}
	members := d.members[outer:]
	if hasCapitals {
		slices.SortFunc(members, func(a, b member) int { return compareFolded(a.name, b.name) })
		repeated = findRepeated(members)
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Or(bytes.Compare(a.name, b.name), b.value-a.value) })
	if !hasCapitals {
		repeated = findRepeated(members)
	}
	visit(slices.CompactFunc(members, func(a, b member) bool { return bytes.Equal(a.name, b.name) }))
	clear(members)
	d.members = d.members[:outer]
	return i + 1, repeated
}

// findRepeated returns a name that encoding/json would not tell from the one before it.
func findRepeated(members []member) []byte {
	for i := 1; i < len(members); i++ {
		if bytes.EqualFold(members[i-1].name, members[i].name) {
			return members[i].name
		}
	}
	return nil
}

// compareFolded is an order in which names that [bytes.EqualFold] equates are neighbours.
func compareFolded(a, b []byte) int {
	fold := func(c rune) rune { return unicode.ToLower(unicode.ToUpper(c)) }
	for len(a) > 0 && len(b) > 0 {
		x, xSize := utf8.DecodeRune(a)
		y, ySize := utf8.DecodeRune(b)
		if x != y && fold(x) != fold(y) {
			return cmp.Compare(fold(x), fold(y))
		}
		a, b = a[xSize:], b[ySize:]
	}
	return cmp.Compare(len(a), len(b))
}

// appendUnescaped appends the text that the inside of a JSON string stands for.
// As in encoding/json, half a surrogate pair becomes U+FFFD.
func appendUnescaped(b, s []byte) []byte {
	const escapes, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	codeUnit := func(digits []byte) rune {
		n, _ := strconv.ParseUint(string(digits[:4]), 16, 16)
		return rune(n)
	}
	for {
		plain, rest, escaped := bytes.Cut(s, []byte(`\`))
		if b = append(b, plain...); !escaped {
			return b
		}
		if rest[0] != 'u' {
			b, s = append(b, meanings[strings.IndexByte(escapes, rest[0])]), rest[1:]
			continue
		}
		c := codeUnit(rest[1:])
		if s = rest[5:]; bytes.HasPrefix(s, []byte(`\u`)) {
			if pair := utf16.DecodeRune(c, codeUnit(s[2:])); pair != unicode.ReplacementChar {
				c, s = pair, s[6:]
			}
		}
		b = utf8.AppendRune(b, c)
	}
}
