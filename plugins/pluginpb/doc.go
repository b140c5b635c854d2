// Package pluginpb holds the stored records of WebAssembly plugins.
package pluginpb
