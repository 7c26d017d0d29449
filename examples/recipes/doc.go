// Package recipes holds the manual's patterns that have no home in one package.
// They are its examples and tests, so that they are compiled and run.
package recipes
