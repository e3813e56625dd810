package diagnosis_test

import (
	"os"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func captures(path, pattern string) (found []string) {
	GinkgoHelper()
	text, err := os.ReadFile(path)
	Expect(err).NotTo(HaveOccurred())
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
		found = append(found, string(match[1]))
	}
	Expect(found).NotTo(BeEmpty())
	return found
}

var _ = Describe("The troubleshooting page", func() {
	It("has one row for each reason code, and for no other", func() {
		Expect(captures("../docs/troubleshooting.md", "(?m)^\\| `([A-Z]\\w+)` \\|")).
			To(ConsistOf(captures("reason.go", `(?m)^\t\w+ +Reason = "(\w+)"`)))
	})
})
