package durable

import (
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/windows"
)

var getMappedFileName = windows.NewLazySystemDLL("kernel32.dll").NewProc("K32GetMappedFileNameW")

func syncData(file *os.File) error { return file.Sync() }

// syncMapped first flushes this process's views of the file, since
// FlushFileBuffers does not know which of their pages have changed.
func syncMapped(file *os.File) error {
	var region windows.MemoryBasicInformation
	for at := uintptr(0); windows.VirtualQuery(at, &region, unsafe.Sizeof(region)) == nil; at = region.BaseAddress + region.RegionSize {
		if !isViewOf(region, file) {
			continue
		}
		// A view that has been unmapped meanwhile has handed over its pages.
		if err := windows.FlushViewOfFile(region.BaseAddress, region.RegionSize); err != nil && isViewOf(region, file) {
			return err
		}
	}
	return file.Sync()
}

// isViewOf goes by the base name. To flush another file's view does no harm.
func isViewOf(region windows.MemoryBasicInformation, file *os.File) bool {
	const memMapped = 0x40000
	if region.Type != memMapped || region.Protect != windows.PAGE_READWRITE {
		return false
	}
	name := make([]uint16, windows.MAX_LONG_PATH)
	n, _, _ := getMappedFileName.Call(uintptr(windows.CurrentProcess()), region.BaseAddress, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)))
	return strings.EqualFold(filepath.Base(windows.UTF16ToString(name[:n])), filepath.Base(file.Name()))
}
