package manifest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Extensions returns those of the files that count in a directory, without the dot.
func Extensions() []string { return []string{"yaml", "yml", "json"} }

// Files returns the manifest files directly inside a directory, or any other path itself.
func Files(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	for _, entry := range entries {
		extension := strings.ToLower(strings.TrimPrefix(filepath.Ext(entry.Name()), "."))
		if !entry.IsDir() && slices.Contains(Extensions(), extension) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, nil
}
