package auth

import (
	"slices"
	"strings"
)

// Right is something that a user may do to a topic, a group or the whole node.
type Right uint8

// Admin includes the other two.
const (
	// Read fetches from a topic. On a group it joins, and reads and commits offsets.
	Read Right = iota
	// Append writes to a topic. On a group it is the same as Read.
	Append
	// Admin creates, alters, trims and deletes.
	Admin
)

func (r Right) String() string { return [...]string{"read", "append", "admin"}[r] }

// Everything is the pattern that matches every name.
const Everything = "*"

// Grants lists the names that each right is held on. A pattern is a whole name,
// or a prefix followed by "*".
type Grants map[Right][]string

func (g Grants) allow(right Right, name string) bool {
	matches := func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	}
	return slices.ContainsFunc(g[right], matches) || slices.ContainsFunc(g[Admin], matches)
}

// User is who a client has proved to be. A nil User has no rights.
type User struct {
	Name           string
	topics, groups Grants
}

// CanTopic reports whether the user holds right on a topic.
func (u *User) CanTopic(right Right, name string) bool {
	return u != nil && u.topics.allow(right, name)
}

// SeesTopic reports whether the user holds any right on a topic, and so may
// learn that it exists.
func (u *User) SeesTopic(name string) bool {
	return u.CanTopic(Read, name) || u.CanTopic(Append, name)
}

// CanGroup reports whether the user holds right on a consumer group.
func (u *User) CanGroup(right Right, name string) bool {
	if right == Append {
		right = Read
	}
	return u != nil && u.groups.allow(right, name)
}

// CanCluster reports whether the user may make a request that names no topic.
// Read and Admin must be held on every topic, since the answer or the effect
// covers them all. Append on any topic is enough, since it only obtains a
// producer id or a flush.
func (u *User) CanCluster(right Right) bool {
	if u == nil {
		return false
	}
	if right == Append {
		return len(u.topics[Append])+len(u.topics[Admin]) > 0
	}
	return slices.Contains(u.topics[right], Everything) || slices.Contains(u.topics[Admin], Everything)
}
