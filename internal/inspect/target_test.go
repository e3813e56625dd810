package inspect

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("ParseTarget", func() {
	DescribeTable("reads what kubectl accepts or prints",
		func(text, expected string) {
			Expect(ParseTarget(text)).To(WithTransform(Target.String, Equal(expected)))
		},
		Entry(nil, "", "cluster"),
		Entry(nil, "deploy/a", "deployment/a"),
		Entry(nil, "deployment.apps/a\r", "deployment/a"),
		Entry(nil, "Services/a", "service/a"),
		Entry(nil, "validatingwebhookconfiguration.admissionregistration.k8s.io/a.b", "validatingwebhookconfiguration/a.b"),
		Entry(nil, "customresourcedefinitions.apiextensions.k8s.io/a.example.com", "crd/a.example.com"),
	)

	DescribeTable("refuses",
		func(text string) { Expect(ParseTarget(text)).Error().To(MatchError(ContainSubstring(text))) },
		Entry(nil, "name"), Entry(nil, "pod/a"), Entry(nil, "deployment/"), Entry(nil, "service/ns/a"), Entry(nil, "crd/.."),
	)
})
