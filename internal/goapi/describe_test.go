package goapi

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// description gathers the facts about one package that a user's code may rely on.
type description struct {
	pkg   *types.Package
	lines []string
}

// describe returns the lines of the listing, sorted.
func describe(packages ...*types.Package) []string {
	var d description
	for _, d.pkg = range packages {
		for _, name := range d.pkg.Scope().Names() {
			if object := d.pkg.Scope().Lookup(name); object.Exported() {
				d.object(object)
			}
		}
	}
	slices.Sort(d.lines)
	return d.lines
}

func shortPath(p *types.Package) string {
	if p.Path() == module {
		return p.Name()
	}
	return strings.TrimPrefix(p.Path(), module+"/")
}

func (d *description) add(name, format string, args ...any) {
	d.lines = append(d.lines, shortPath(d.pkg)+"."+name+" "+fmt.Sprintf(format, args...))
}

func (d *description) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		d.add(o.Name(), "const %s = %s", d.spell(o.Type()), o.Val().ExactString())
	case *types.Var:
		d.add(o.Name(), "var %s", d.spell(o.Type()))
	case *types.Func:
		d.add(o.Name(), "%s%s", d.typeParams(o.Signature().TypeParams()), d.spell(o.Type()))
	case *types.TypeName:
		t := types.Unalias(o.Type())
		if o.IsAlias() {
			d.add(o.Name(), "alias of %s", d.spell(t))
		}
		d.typeName(o.Name(), t)
	}
}

func (d *description) typeName(name string, t types.Type) {
	values, pointers := types.NewMethodSet(t), types.NewMethodSet(types.NewPointer(t))
	kind := "type "
	if named, ok := t.(*types.Named); ok {
		kind += d.typeParams(named.TypeParams())
	}
	switch u := t.Underlying().(type) {
	case *types.Struct:
		d.add(name, "%sstruct", kind)
		// A struct with pointer methods is compared by its address.
		if types.Comparable(t) && pointers.Len() == values.Len() {
			d.add(name, "is comparable")
		}
		d.fields(name, t, u, map[*types.Struct]bool{})
	case *types.Interface:
		d.add(name, "%s%s", kind, d.obligations(u))
	default:
		d.add(name, "%s%s", kind, d.spell(u))
	}
	for m := range values.Methods() {
		if m.Obj().Exported() {
			d.add(name+"."+m.Obj().Name(), "method %s", d.spell(m.Type()))
		}
	}
	for m := range pointers.Methods() {
		if m.Obj().Exported() && values.Lookup(nil, m.Obj().Name()) == nil {
			d.add(name+"."+m.Obj().Name(), "pointer method %s", d.spell(m.Type()))
		}
	}
}

// fields adds those fields of s, and of the structs that it embeds, that can be selected on outer.
func (d *description) fields(name string, outer types.Type, s *types.Struct, seen map[*types.Struct]bool) {
	seen[s] = true
	for f := range s.Fields() {
		if selected, _, _ := types.LookupFieldOrMethod(outer, true, nil, f.Name()); f.Exported() && selected == f {
			kind := "field"
			if s != outer.Underlying() {
				kind = "promoted field" // which a struct literal cannot set
			}
			d.add(name+"."+f.Name(), "%s %s", kind, d.spell(f.Type()))
		}
		t := f.Type().Underlying()
		if pointer, ok := t.(*types.Pointer); ok {
			t = pointer.Elem().Underlying()
		}
		if inner, ok := t.(*types.Struct); ok && f.Embedded() && !seen[inner] {
			d.fields(name, outer, inner, seen)
		}
	}
}

// obligations names all methods of an interface that users can implement, so that
// a new one changes the line. One with an unexported method is free to grow.
func (d *description) obligations(i *types.Interface) string {
	if !i.IsMethodSet() {
		return d.spell(i)
	}
	var names []string
	for m := range i.Methods() {
		if !m.Exported() {
			return "sealed interface"
		}
		names = append(names, m.Name())
	}
	return "interface {" + strings.Join(names, ", ") + "}"
}

func (d *description) typeParams(list *types.TypeParamList) string {
	var params []string
	for p := range list.TypeParams() {
		params = append(params, p.String()+" "+d.spell(p.Constraint()))
	}
	if params == nil {
		return ""
	}
	return "[" + strings.Join(params, ", ") + "] "
}

// spell writes a type without the names of its parameters, which may change.
func (d *description) spell(t types.Type) string {
	return types.TypeString(unnamed(t), func(p *types.Package) string {
		if p == d.pkg {
			return ""
		}
		return shortPath(p)
	})
}

func unnamed(t types.Type) types.Type {
	s, ok := t.(*types.Signature)
	if !ok {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(0, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(s.Params()), strip(s.Results()), s.Variadic())
}
