// Package frameworks tests asynckit's HTTP wrappers with gin and chi. It is in this
// module so that users never inherit those.
package frameworks
